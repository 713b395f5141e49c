#include <algorithm>

#include "lastbit/names.hpp"

namespace lastbit {
namespace {

struct Synonym {
  const char* text;
  const char* name;
};
constexpr Synonym kSynonyms[] = {
    {"swish", "silu"}, {"none", "identity"}, {"auto", "automatic"}, {"avx3", "avx512"}};

bool same_ignoring_case(std::string_view text, std::string_view lower) {
  return std::equal(text.begin(), text.end(), lower.begin(), lower.end(), [](char got, char want) {
    return (got >= 'A' && got <= 'Z' ? got - 'A' + 'a' : got) == want;
  });
}

}  // namespace

Status parse_choice(const char* argument, std::string_view text,
                    std::span<const char* const> choices, uint8_t& index) {
  constexpr std::string_view kTorchPrefix = "torch.";
  std::string_view name = text;
  if (name.starts_with(kTorchPrefix)) name.remove_prefix(kTorchPrefix.size());
  for (const Synonym& synonym : kSynonyms) {
    if (same_ignoring_case(name, synonym.text)) name = synonym.name;
  }
  for (const DType dtype : kAllDTypes) {
    const DTypeInfo& info = info_of(dtype);
    for (const char* synonym : {info.python, info.synonyms[0], info.synonyms[1]}) {
      if (synonym != nullptr && same_ignoring_case(name, synonym)) name = name_of(dtype);
    }
  }
  for (size_t choice = 0; choice < choices.size(); ++choice) {
    if (same_ignoring_case(text, choices[choice]) || same_ignoring_case(name, choices[choice])) {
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
