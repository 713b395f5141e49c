#include "cases/reshape.hpp"
#include "cases/spelling.hpp"
#include "cases/text.hpp"
#include "cases/widened.hpp"
#include "cli/case_source.hpp"
#include "cli/reporter.hpp"

namespace lastbit::cases::cli {
namespace {

std::string without_output_prefix(const std::string& name) {
  return name.substr(name.starts_with(kOutputPrefix) ? kOutputPrefix.size() : 0);
}

struct Side {
  Arrays tensors;
  std::optional<Case> contents;  // If the file is a case.

  bool is_one_array = false;  // A .npy file, or a tensor chosen by its key.

  Side(const std::string& selection, const ReadOptions& options) {
    const TensorFile file = read_selection(selection, options);
    is_one_array = file.tensors.contains("");
    tensors = named_tensors(selection, file);
    if (is_case(file)) contents = within(selection, [&] { return case_from_file(file); });
  }

  /// The name of the tensor that goes with `name`; a bare name means an output before an input.
  std::optional<std::string> find(const std::string& name) const {
    for (const std::string& candidate :
         {name, concat(kOutputPrefix, name), without_output_prefix(name)}) {
      if (tensors.contains(candidate)) return candidate;
    }
    if (contents) {
      std::string meant = concat(kOutputPrefix, output_name(*contents->operation, name));
      if (tensors.contains(meant)) return meant;
    }
    return std::nullopt;
  }
  std::optional<std::string> sole_result() const {
    if (tensors.size() == 1) return tensors.begin()->first;
    if (!contents || contents->outputs.size() != 1) return std::nullopt;
    return concat(kOutputPrefix, contents->outputs.begin()->first);
  }
};

/// Names in the first side, each with its name in the second. The side with fewer tensors must
/// find a partner for each.
std::map<std::string, std::string> pair_up(const Side& actual, const Side& reference) {
  const bool swapped = reference.tensors.size() < actual.tensors.size();
  const Side& fewer = swapped ? reference : actual;
  const Side& more = swapped ? actual : reference;
  if (fewer.tensors.empty()) fail("expected tensors in both files, got none in one");
  std::map<std::string, std::string> pairs;
  Arrays left_over = more.tensors;
  bool has_output = false;
  for (const auto& entry : fewer.tensors) {
    std::optional<std::string> partner = more.find(entry.first);
    if (!partner && fewer.tensors.size() == 1) partner = more.sole_result();
    if (!partner) {
      fail("expected a partner for ", quote(entry.first), " in the other file, got only ",
           join(texts_of(keys_of(more.tensors), quote)), "; choose a pair with FILE:KEY");
    }
    pairs[swapped ? *partner : entry.first] = swapped ? entry.first : *partner;
    left_over.erase(*partner);
    has_output = has_output || partner->starts_with(kOutputPrefix);
  }
  for (const auto& entry : left_over) {
    if (fewer.is_one_array || entry.first.starts_with(kInputPrefix)) continue;
    const std::string message = quote(entry.first) + " is in one file only";
    if (!more.contents || !has_output) fail(message, "; choose a pair with FILE:KEY");
    print_error("note: " + message);  // A case need not hold every output.
  }
  return pairs;
}

/// In the form of `other`, if it is flat or was widened to float32.
Array like(const Array& array, const Array& other) {
  const Array typed =
      other.foreign != nullptr ? array : narrowed(array, other.dtype()).value_or(array);
  return array.view.rank == 1 ? regrouped(typed, other.view.dims()).value_or(typed) : typed;
}

class Compare final : public Command {
 public:
  Compare()
      : Command("compare", "Compare the tensors of any two files",
                "lastbit compare mine.npy golden.safetensors:out.y\n"
                "lastbit compare today.npz yesterday.npz --json") {}

  int run() override {
    reporter_.validate();
    ReadOptions options = read_flags_.options();
    options.takes_foreign = true;
    const Side actual(actual_.value_or(""), options);
    const Side reference(reference_.value_or(""), options);
    const auto& contents = reference.contents ? reference.contents : actual.contents;
    Report report{concat(actual_.value_or(""), " against ", reference_.value_or(""))};
    const auto pairs = pair_up(actual, reference);
    for (const auto& [name, partner] : pairs) {
      const std::string label = without_output_prefix(reference.contents ? partner : name);
      const Array mine = like(actual.tensors.at(name), reference.tensors.at(partner));
      report.tensors.push_back(compare_without_formula(
          label, mine, like(reference.tensors.at(partner), mine),
          rule_for(label, {&actual, &reference}, pairs.size()), contents ? &*contents : nullptr));
    }
    reporter_.add(std::move(report));
    return reporter_.finish();
  }

 private:
  Rule rule_for(const std::string& label, std::initializer_list<const Side*> sides,
                size_t pairs) const {
    Rule rule;
    for (const Side* side : sides) {
      if (!side->contents || !side->contents->is_inexact(label)) continue;
      rule = {true, side->contents->tolerance, side->contents->intermediates};
    }
    for (const std::string& name : reporter_.inexact()) {
      if (pairs == 1 || without_output_prefix(name) == label) rule.inexact = true;
    }
    if (reporter_.tolerance()) rule.tolerance = reporter_.tolerance();
    if (reporter_.intermediates()) {
      rule.intermediates = reporter_.intermediates();
      rule.inexact = rule.inexact || reporter_.inexact().empty();
    }
    return rule;
  }

  const Text& actual_ = flags.text({"ACTUAL", "", "FILE or FILE:KEY, under test", "", true});
  const Text& reference_ = flags.text({"REFERENCE", "", "FILE or FILE:KEY", "", true});
  Reporter reporter_{flags};
  ReadFlags read_flags_{flags};
};

}  // namespace

Command& compare_command() { return the<Compare>(); }

}  // namespace lastbit::cases::cli
