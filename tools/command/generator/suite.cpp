#include <algorithm>

#include "cases/blueprint.hpp"
#include "cases/text.hpp"
#include "generator/generate.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cases {
namespace {

void apply(const std::string& word, Recipe& recipe) {
  const std::vector<std::string> sides = split(word, '=');
  uint8_t values = 0;
  if (sides[0] == "seqlens") {
    for (const std::string& length : split(sides[1], '+')) {
      recipe.seqlens.push_back(parse_integer("seqlens", length));
    }
  } else if (sides.size() == 2) {
    recipe.options[sides[0]] = sides[1];
  } else if (word == "f32_parameters") {
    recipe.parameter_dtype = DType::f32;
  } else if (parse_choice("values", word, kValuesNames, values).ok()) {
    recipe.values = static_cast<Values>(values);
  } else {
    recipe.with.push_back(word);
  }
}

}  // namespace

std::vector<SuiteCase> suite(int64_t seed, const std::vector<std::string>& ops,
                             const std::vector<DType>& dtypes, Tables tables) {
  std::vector<const Operation*> chosen;
  chosen.reserve(ops.size());
  for (const std::string& name : ops) chosen.push_back(&operation_named(name));
  for (const DType dtype : dtypes) {
    if (!is_float(dtype)) fail("dtype: expected f32, f16 or bf16, got ", dtype);
  }
  const auto excludes = [](const auto& list, const auto& value) {
    return !list.empty() && std::ranges::find(list, value) == list.end();
  };
  std::vector<SuiteCase> cases;
  for (const Operation* operation : operations()) {
    if (excludes(chosen, operation)) continue;
    for (const SuiteRow& row : blueprint_of(*operation).suite) {
      const std::vector<std::string> words = split(row.words, ' ');
      Recipe recipe{.operation = operation, .shape = words[0], .seed = seed};
      if (has_tables(*operation)) recipe.tables = tables;
      for (size_t i = 1; i < words.size(); ++i) apply(words[i], recipe);
      for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
        if (excludes(dtypes, dtype)) continue;
        recipe.dtype = dtype;
        cases.push_back({concat(operation->name, "-", row.label, "-", dtype), recipe});
      }
    }
  }
  return cases;
}

}  // namespace lastbit::cases
