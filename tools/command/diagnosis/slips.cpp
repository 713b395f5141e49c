#include "diagnosis/slips.hpp"

#include <algorithm>
#include <utility>

#include "cases/blueprint.hpp"
#include "cases/text.hpp"
#include "diagnosis/rearranged.hpp"

namespace lastbit::cases {
namespace {

using Slips = std::vector<Slip>;

/// A small file must not ask for a huge copy.
constexpr int64_t kMostHeadsInGroup = 128;

bool is_count(const OptionField& field) {
  return field.type == OptionType::integer || field.type == OptionType::optional_integer;
}

/// As `Case::option` gives them: empty for the default.
Texts other_values(const OptionField& field, const Call& call) {
  if (const auto known = choices(field.type); !known.empty()) {
    Texts values(known.begin(), known.end());
    values.erase(values.begin() + call.at<uint8_t>(field.offset));
    return values;
  }
  if (field.type == OptionType::boolean) return {call.at<bool>(field.offset) ? "false" : "true"};
  if (std::string_view(field.name) == "promote") return {"", "32", "64", "128", "256"};
  if (is_count(field)) return {""};
  if (std::string_view(field.name) != "eps") return {"", "1", "0"};
  // The last three are the epsilons of f32, f16 and bf16.
  return {"1e-05",        "1e-06",    "1e-08", "1e-12", "0",
          "1e-07",        "0.0001",   "0.001", "0.01",  "1.1920928955078125e-07",
          "0.0009765625", "0.0078125"};
}

void add_options(const Case& contents, Slips& slips) {
  const Call call = bind_inputs(contents);
  for (const OptionField& field : contents.operation->options) {
    // The variants name these.
    if (field.type == OptionType::math || field.type == OptionType::order) continue;
    const std::string given = contents.option(field.name);
    for (const std::string& value : other_values(field, call)) {
      if (value == given) continue;
      const std::string description =
          concat(field.name, " is ", value.empty() ? "ignored" : value, ", where the case has ",
                 given.empty() ? "the default" : given);
      const auto text = value.empty() ? std::nullopt : std::optional(value);
      slips.emplace_back(SlipKind::other_option, description,
                         is_count(field) ? Scope::indices : Scope::values,
                         [=](Reading& reading) { reading.contents.set_option(field.name, text); });
      slips.back().key = field.name;
    }
  }
}

void add_omissions(const Case& contents, Slips& slips) {
  for (const auto& [key, array] : contents.inputs) {
    const std::string name = key;
    const TensorField& field = *input_field(*contents.operation, name);
    const Scope scope = field.role == Role::index ? Scope::indices : Scope::values;
    const auto add = [&](const std::string& detail, const std::function<void(Arrays&)>& change) {
      slips.emplace_back(SlipKind::ignored_input, concat(name, " is ignored", detail), scope,
                         [=](Reading& reading) { change(reading.contents.inputs); });
      slips.back().key = "ignored " + name;
    };
    if (field.presence == Presence::optional) add("", [=](Arrays& inputs) { inputs.erase(name); });
    if (!is_float(array.dtype())) continue;
    for (const double value : {0, 1}) {
      add(concat(", as if it were ", value), [=](Arrays& inputs) {
        inputs[name] = with_values(inputs[name], [=](int64_t) { return value; });
      });
    }
    slips.emplace_back(SlipKind::negated_input, concat(name, " has the opposite sign"), scope,
                       [=](Reading& reading) {
                         Array& input = reading.contents.inputs[name];
                         input = with_values(input, [input](int64_t i) { return -input.value(i); });
                       });
  }
}

void add_swaps(const Case& contents, Slips& slips) {
  const auto& plans = blueprint_of(*contents.operation).inputs;
  for (auto first = plans.begin(); first != plans.end(); ++first) {
    for (auto second = first + 1; second != plans.end(); ++second) {
      const std::string a = first->name;
      const std::string b = second->name;
      if (!contents.inputs.contains(a) || !contents.inputs.contains(b) ||
          !same_shape(contents.inputs.at(a).view, contents.inputs.at(b).view)) {
        continue;
      }
      slips.emplace_back(SlipKind::swapped_inputs, concat(a, " and ", b, " are swapped"),
                         Scope::values, [=](Reading& reading) {
                           std::swap(reading.contents.inputs[a], reading.contents.inputs[b]);
                         });
    }
  }
}

/// The inputs whose heads are shared among more heads, which should take neighbours together.
void add_groupings(const Case& contents, Slips& slips) {
  std::map<std::string, int> axes;
  int64_t heads = 0;
  for (const InputPlan& plan : blueprint_of(*contents.operation).inputs) {
    if (!contents.inputs.contains(plan.name)) continue;
    const Tensor& view = contents.inputs.at(plan.name).view;
    const Texts nouns = nouns_of(plan.nouns, view.rank);
    const auto axis = static_cast<int>(std::ranges::find(nouns, "head") - nouns.begin());
    if (axis == view.rank || view.size() == 0) continue;
    axes[plan.name] = axis;
    heads = std::max(heads, view.shape[axis]);
  }
  Texts grouped;
  for (const auto& [name, axis] : axes) {
    const int64_t length = contents.inputs.at(name).view.shape[axis];
    if (length > 1 && length < heads && heads / length <= kMostHeadsInGroup)
      grouped.push_back(name);
  }
  if (grouped.empty()) return;
  const int64_t groups = contents.inputs.at(grouped[0]).view.shape[axes[grouped[0]]];
  for (const bool cyclic : {true, false}) {
    const std::string description =
        concat("head j reads head ", cyclic ? concat("j mod ", groups) : "0", " of ",
               join(grouped, " and "), ", not head j / ", heads / groups);
    slips.emplace_back(SlipKind::head_grouping, description, Scope::values, [=](Reading& reading) {
      for (const std::string& name : grouped) {
        Array& input = reading.contents.inputs[name];
        const int64_t length = cyclic ? input.view.shape[axes.at(name)] : 1;
        input = reindexed(input, axes.at(name), heads, [=](int64_t j) { return j % length; });
      }
    });
  }
}

/// Models repeat each angle in both halves of a row, and kernels count on it.
std::optional<Slip> half_table(const Case& contents) {
  Texts tables;
  for (const InputPlan& plan : blueprint_of(*contents.operation).inputs) {
    if (!plan.is_table()) continue;
    const auto found = contents.inputs.find(plan.name);
    if (found == contents.inputs.end() || found->second.size() == 0) continue;
    const Array& table = found->second;
    const int64_t width = table.view.width();
    const int64_t last = table.size() - width;  // The first position has equal halves anyway.
    if (width % 2 == 0 && table.bits(last) != table.bits(last + width / 2)) {
      tables.emplace_back(plan.name);
    }
  }
  if (tables.empty()) return std::nullopt;
  const std::string description =
      concat("only the first half of each row of ", join(tables, " and "),
             " is read. That is right for a model's tables, whose halves are equal: generate them "
             "with --tables model");
  return Slip(SlipKind::half_table, description, Scope::values, [=](Reading& reading) {
    for (const std::string& name : tables) {
      Array& table = reading.contents.inputs[name];
      if (!table.view.present()) continue;
      const int64_t width = table.view.width();
      table =
          reindexed(table, table.view.rank - 1, width, [=](int64_t i) { return i % (width / 2); });
    }
  });
}

Slip together(Slip slip, const Slip& habit) {
  slip.cause.push_back(habit.cause[0]);
  slip.key += " " + habit.key;
  slip.scope = std::max(slip.scope, habit.scope);
  slip.apply = [first = slip.apply, second = habit.apply](Reading& reading) {
    first(reading);
    second(reading);
  };
  return slip;
}

}  // namespace

Slip::Slip(SlipKind kind, const std::string& description, Scope changed,
           std::function<void(Reading&)> change)
    : cause{{known_slips()[static_cast<size_t>(kind)].name, description}},
      key(description),
      scope(changed),
      apply(std::move(change)) {}

const std::vector<Variant>& known_slips() {
  static const std::vector<Variant> kSlips = {
      {"swapped_inputs", "two inputs, or a row's gate and value, are swapped"},
      {"swapped_halves", "the two halves of each row are swapped"},
      {"flipped_axis", "an axis runs backwards"},
      {"shifted_axis", "an index is off by one"},
      {"transposed_axes", "two axes are in each other's place in memory"},
      {"interleaved_axis", "neighbouring pairs are taken for two halves, or the reverse"},
      {"head_grouping", "heads read the wrong one of the heads that they share"},
      {"ignored_input", "an input is left out"},
      {"negated_input", "an input has the opposite sign"},
      {"other_option", "an option has another value"},
      {"half_table", "only the first half of a rotary table's rows is read"},
      {"unwritten_output", "a part of the output is never written"},
      {"constant_factor", "the output is off by a constant factor"},
  };
  return kSlips;
}

std::vector<Slip> slips_of(const Reading& reading) {
  Slips slips;
  add_options(reading.contents, slips);
  add_swaps(reading.contents, slips);
  add_groupings(reading.contents, slips);
  add_omissions(reading.contents, slips);
  for (Slip& slip : layout_slips(reading)) slips.push_back(std::move(slip));
  if (const std::optional<Slip> habit = half_table(reading.contents)) {
    const Slips alone = slips;
    slips.insert(slips.begin(), *habit);
    for (const Slip& slip : alone) slips.push_back(together(slip, *habit));
  }
  return slips;
}

std::vector<Slip> stateless_slips(const Reading& reading) {
  Arrays zeros;
  for (const auto& [name, input] : reading.contents.inputs) {
    if (!name.ends_with("state") || !is_float(input.dtype())) continue;
    zeros[name] = with_values(input, [](int64_t) { return 0.0; });
  }
  if (zeros.empty()) return {};
  std::vector<Slip> slips = slips_of(reading);
  for (Slip& slip : slips) {
    slip.cause.push_back(known_variants()[static_cast<size_t>(Fault::ignored_state)]);
    slip.key += " without a state";
    slip.apply = [zeros, apply = slip.apply](Reading& changed) {
      for (const auto& [name, state] : zeros) changed.contents.inputs[name] = state;
      apply(changed);
    };
  }
  return slips;
}

}  // namespace lastbit::cases
