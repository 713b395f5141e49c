#include "cli/flags.hpp"

#include <algorithm>

#include "cases/spelling.hpp"

namespace lastbit::cases::cli {
namespace {

constexpr int64_t kMaxThreads = 4096;

/// Refuses a backend or a target that cannot run here, and lists those that can.
template <class Enum>
Enum parse_available(const char* argument, const std::string& text) {
  const auto value = parse_name<Enum>(argument, text);
  if (value == Enum{} || is_available(value)) return value;
  const Texts usable = available<Enum>();
  fail(argument, ": ", name_of(value),
       " is not available in this build or on this machine, which has ",
       usable.empty() ? "none" : join(usable));
}

/// Operations may share an option's name and differ in its values.
std::string option_help(const OptionField& option) {
  std::map<std::string, Texts> users;
  for (const Operation* operation : operations()) {
    for (const OptionField& field : operation->options) {
      if (std::string_view(field.name) != option.name) continue;
      const auto known = choices(field.type);
      users[join({known.begin(), known.end()})].emplace_back(operation->name);
    }
  }
  Texts sentences;
  for (const auto& [values, names] : users) {
    const std::string scope = names.size() > 4 ? "several operations" : join(names);
    sentences.push_back(concat("For ", scope, values.empty() ? "" : ": ", values));
  }
  return join(sentences, ". ");
}

}  // namespace

int64_t count_of(const char* flag, const Text& given, int64_t least, int64_t most, int64_t usual) {
  if (!given) return usual;
  const int64_t count = parse_integer(flag, *given);
  if (count < least || count > most)
    fail(flag, ": expected ", least, " to ", most, ", got ", count);
  return count;
}

int64_t max_bytes_of(const Text& given) {
  return count_of("--max-bytes", given, 0, INT64_MAX, kDefaultMaxBytes);
}

Context ContextFlags::context() const {
  Context context{.threads = static_cast<int>(count_of("--threads", threads, 1, kMaxThreads, 0))};
  if (backend) context.backend = parse_available<Backend>("--backend", *backend);
  if (target) context.target = parse_available<Target>("--target", *target);
  if (threads) context.min_work_per_thread = 1;
  return context;
}

OptionFlags::OptionFlags(Flags& flags) {
  for (const Operation* operation : operations()) {
    for (const OptionField& field : operation->options) {
      if (values_.contains(field.name)) continue;
      const std::string flag = flag_of(field.name);
      std::string names = concat("--", flag);
      std::replace(names.begin(), names.end(), '_', '-');
      if (names.substr(2) != flag) names += concat(",--", flag);
      const bool is_switch = field.type == OptionType::boolean;
      const char* const value = choices(field.type).empty() ? "NUMBER" : "NAME";
      values_[field.name] =
          &flags.text({names, is_switch ? "" : value, option_help(field),
                       "Options of the operation", false, is_switch ? Text("true") : Text()});
    }
  }
}

std::map<std::string, std::string> OptionFlags::given() const {
  std::map<std::string, std::string> options;
  for (const auto& [name, value] : values_) {
    if (const Text& text = *value) options[name] = *text;
  }
  return options;
}

ReadOptions ReadFlags::options() const {
  ReadOptions options{.max_bytes = max_bytes_of(max_bytes)};
  if (!int16_as) return options;
  const auto dtype = parse_name<DType>("--int16-as", *int16_as);
  if (size_of(dtype) != 2) fail("--int16-as: expected bf16 or f16, got ", dtype);
  options.int16_as = dtype;
  return options;
}

}  // namespace lastbit::cases::cli
