#include "cases/blueprint.hpp"
#include "cases/text.hpp"
#include "generator/generate.hpp"

namespace lastbit::cases {
namespace {

void add_word(const std::string& word, Recipe& recipe) {
  const Texts sides = split(word, '=');
  if (sides[0] == "seqlens") {
    recipe.set(sides[0], join(split(sides[1], '+'), ","));
  } else if (sides[0] == "to") {
    recipe.set("output_dtype", sides[1]);
  } else if (sides.size() == 2) {
    recipe.options[sides[0]] = sides[1];
  } else if (word == "f32_parameters") {
    recipe.parameter_dtype = DType::f32;
  } else if (contains(kValuesNames, word)) {
    recipe.set("values", word);
  } else if (word != "fp8" && word != "16_bits") {
    recipe.with.push_back(word);
  }
}

std::vector<DType> dtypes_of(const Texts& words) {
  if (contains(words, "fp8")) return {DType::e4m3, DType::e5m2};
  if (contains(words, "16_bits")) return {DType::bf16, DType::f16};
  return {DType::bf16, DType::f16, DType::f32};
}

}  // namespace

std::vector<SuiteCase> suite(const Recipe& common, const Texts& ops, const Texts& dtypes) {
  const Texts chosen_ops = texts_of(ops, [](const auto& op) { return operation_named(op).name; });
  const Texts chosen_dtypes = texts_of(dtypes, [](const auto& name) {
    return name_of(parse_float_dtype("dtype", name, kAnyFloats));
  });
  std::vector<SuiteCase> cases;
  for (const Operation* operation : operations()) {
    if (!ops.empty() && !contains(chosen_ops, operation->name)) continue;
    for (const auto& [label, text] : blueprint_of(*operation).suite) {
      const Texts words = split(text, ' ');
      Recipe recipe{.operation = operation, .shape = words[0], .seed = common.seed};
      if (has_tables(*operation)) recipe.tables = common.tables;
      for (size_t i = 1; i < words.size(); ++i) add_word(words[i], recipe);
      for (const DType dtype : dtypes_of(words)) {
        if (!dtypes.empty() && !contains(chosen_dtypes, name_of(dtype))) continue;
        recipe.dtype = dtype;
        cases.push_back({concat(operation->name, "-", label, "-", dtype), recipe});
      }
    }
  }
  return cases;
}

}  // namespace lastbit::cases
