// The names of options' values, and the parsing of any name.

#include <algorithm>

#include "checker.hpp"
#include "lastbit/catalog.hpp"
#include "lastbit/names.hpp"

namespace lastbit {
namespace {

constexpr const char* kMaths[] = {"automatic", "cuda_fast", "cuda_precise", "portable"};
constexpr const char* kActivations[] = {"identity", "relu", "silu"};
constexpr const char* kOrders[] = {"bias_last", "bias_first"};
constexpr const char* kAngleModes[] = {"raw", "tanh_wrapped"};
constexpr const char* kFunctions[] = {
    "identity",     "ex2_ftz",      "rcp_ftz",          "rsqrt_ftz",    "ex2_approx",
    "rsqrt_approx", "div_full",     "exp_fast",         "sigmoid_fast", "silu_fast",
    "exp_precise",  "log_precise",  "sin_precise",      "cos_precise",  "sigmoid_precise",
    "silu_precise", "exp_portable", "sigmoid_portable", "silu_portable"};

struct Synonym {
  const char* text;
  const char* name;
};
constexpr Synonym kSynonyms[] = {{"float32", "f32"},   {"float", "f32"},     {"fp32", "f32"},
                                 {"float16", "f16"},   {"half", "f16"},      {"fp16", "f16"},
                                 {"bfloat16", "bf16"}, {"int32", "i32"},     {"int64", "i64"},
                                 {"swish", "silu"},    {"none", "identity"}, {"auto", "automatic"},
                                 {"avx3", "avx512"}};

bool same_ignoring_case(std::string_view text, std::string_view lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(), [](char got, char want) {
    return (got >= 'A' && got <= 'Z' ? got - 'A' + 'a' : got) == want;
  });
}

constexpr std::span<const char* const> choices_of(OptionType type) {
  switch (type) {
    case OptionType::math:
      return kMaths;
    case OptionType::function:
      return kFunctions;
    case OptionType::activation:
      return kActivations;
    case OptionType::order:
      return kOrders;
    case OptionType::angles:
      return kAngleModes;
    case OptionType::boolean:  // No default, so that a new type is a compiler's warning.
    case OptionType::integer:
    case OptionType::optional_integer:
    case OptionType::real:
    case OptionType::optional_real:
      break;
  }
  return {};
}

}  // namespace

std::span<const char* const> names(Math) { return kMaths; }
std::span<const char* const> names(Function) { return kFunctions; }
std::span<const char* const> names(Activation) { return kActivations; }
std::span<const char* const> names(Order) { return kOrders; }
std::span<const char* const> names(AngleMode) { return kAngleModes; }

std::span<const char* const> choices(OptionType type) { return choices_of(type); }

int detail::choice_count(OptionType type) { return static_cast<int>(choices_of(type).size()); }

Status parse_choice(const char* argument, std::string_view text,
                    std::span<const char* const> choices, uint8_t& index) {
  constexpr std::string_view kTorchPrefix = "torch.";
  std::string_view name = text;
  if (name.starts_with(kTorchPrefix)) name.remove_prefix(kTorchPrefix.size());
  for (const Synonym& synonym : kSynonyms) {
    if (same_ignoring_case(name, synonym.text)) name = synonym.name;
  }
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    if (same_ignoring_case(name, choices[choice])) {
      index = static_cast<uint8_t>(choice);
      return {};
    }
  }
  // What came goes first, because a long list of choices fills the message.
  if (text.size() > 40) text.remove_suffix(text.size() - 40);
  Status status(Code::invalid_argument);
  status << argument << ": got '" << text << "', expected one of ";
  for (const char* const& choice : choices)
    status << (&choice == choices.data() ? "" : ", ") << choice;
  return status;
}

}  // namespace lastbit
