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
  small,      // Near 0.001, where a norm's epsilon matters.
  slow,       // Decays so slow that a state outlives many chunks.
  shifted,    // Rows far below and far above zero, with the usual spread.
  outliers,   // A few channels and single values are hundreds of times the rest.
};
inline constexpr const char* kValuesNames[] = {"normal", "special", "subnormal", "ties",
                                               "small",  "slow",    "shifted",   "outliers"};

/// Of cos and sin.
enum class Tables : uint8_t {
  random,  // An angle of its own for each entry.
  model,   // Position times frequency, with each angle in both of a pair's places.
};
inline constexpr const char* kTablesNames[] = {"random", "model"};

struct Recipe {
  const Operation* operation = nullptr;
  DType dtype = DType::bf16;
  std::optional<DType> parameter_dtype{};  // Of weights, biases, scales and tables; else `dtype`.
  std::string shape{};                     // Sizes in order or by name: "2,33,64" or "T=33,W=3".
  Texts with{};                            // Optional inputs.
  std::vector<int64_t> seqlens{};          // Packs sequences of these lengths with cu_seqlens.
  std::map<std::string, std::string> options{};
  Values values = Values::normal;
  int64_t seed = 0;
  Tables tables = Tables::random;
  std::optional<DType> output_dtype{};  // Of `y`; else the usual one.

  /// Sets a member from its text. `argument` names it as its user did: "--seed" or "seed".
  void set(const std::string& argument, const std::string& text);
};

bool has_tables(const Operation& operation);

/// Refuses a recipe that `generate` would, before any value is drawn. `max_bytes` limits the inputs
/// and the outputs together.
void require_affordable(const Recipe& recipe, const Context& context, int64_t max_bytes);

/// A complete case, whose origin is the command that makes it again.
Case generate(const Recipe& recipe, const Context& context = {},
              int64_t max_bytes = kDefaultMaxBytes);

/// For each operation, its sizes with their defaults and its optional inputs.
std::string describe_recipes();

struct SuiteCase {
  std::string name;  // Such as "mamba3_siso-packed-bf16".
  Recipe recipe;
};

/// Tile edges, empty and packed sequences, states, special values and ties, with the seed and the
/// tables of `common`. An empty list means all.
std::vector<SuiteCase> suite(const Recipe& common, const Texts& ops = {}, const Texts& dtypes = {});

}  // namespace lastbit::cases
