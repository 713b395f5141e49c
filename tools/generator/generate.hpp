#pragma once

// Seeded cases. They are made of integer arithmetic and exactly rounded operations alone, so a
// recipe gives the same bytes on every machine, compiler and standard library.

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cases/case.hpp"

namespace lastbit::cases {

enum class Values : uint8_t {
  normal,
  special,    // With zeros, subnormals, extremes, infinities and NaNs among them.
  subnormal,  // So small that inputs and results are often subnormal.
  ties,       // Results often lie on or next to the middle between two values of the dtype.
};
inline constexpr const char* kValuesNames[] = {"normal", "special", "subnormal", "ties"};

struct Recipe {
  const Operation* operation = nullptr;
  DType dtype = DType::bf16;
  std::optional<DType> parameter_dtype{};  // Of weights, biases, scales and tables; else `dtype`.
  std::string shape{};                     // Sizes in order or by name: "2,33,64" or "T=33,W=3".
  std::vector<std::string> with{};         // Optional inputs.
  std::vector<int64_t> seqlens{};          // Packs sequences of these lengths with cu_seqlens.
  std::map<std::string, std::string> options{};
  Values values = Values::normal;
  int64_t seed = 0;
};

/// A complete case, whose origin is the command that makes it again.
Case generate(const Recipe& recipe, const Context& context = {},
              int64_t max_bytes = kDefaultMaxBytes);

/// For each operation, its sizes with their defaults and its optional inputs.
std::string describe_recipes();

struct SuiteCase {
  std::string name;  // Such as "causal_conv1d-packed-bf16".
  Recipe recipe;
};

/// Cases of every operation in every dtype: tile edges, empty and packed sequences, states, special
/// values and ties.
std::vector<SuiteCase> suite(int64_t seed);

}  // namespace lastbit::cases
