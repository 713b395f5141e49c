#include "diagnosis/variants.hpp"

#include <iterator>

#include "diagnosis/report.hpp"

namespace lastbit::cases {
namespace {

/// At most one variant of a family applies at a time.
enum class Family : uint8_t { none, math, bias, fusion, store, accumulator, state };

struct Row {
  Fault fault;
  Family family;
  const char* name;
  const char* description;
};

#define LASTBIT_VARIANT(fault, family) Fault::fault, Family::family, #fault
constexpr Row kRows[] = {
    {LASTBIT_VARIANT(math_cuda_fast, math),
     "the fast exponential and division, as Triton has them"},
    {LASTBIT_VARIANT(math_cuda_precise, math),
     "CUDA's expf and IEEE division, as PyTorch has them"},
    {LASTBIT_VARIANT(math_portable, math), "lastbit's portable exponential"},
    {LASTBIT_VARIANT(math_rounded, math), "a correctly rounded exponential and IEEE division"},
    {LASTBIT_VARIANT(silu_as_product, none), "SiLU is x * sigmoid(x), not x / (1 + exp(-x))"},
    {LASTBIT_VARIANT(silu_as_quotient, none), "SiLU is x / (1 + exp(-x)), not x * sigmoid(x)"},
    {LASTBIT_VARIANT(ieee_rsqrt, none), "1 / sqrt(x) replaces the GPU's reciprocal square root"},
    {LASTBIT_VARIANT(bias_first, bias), "the sum starts at the bias"},
    {LASTBIT_VARIANT(bias_last, bias), "the bias is added after the taps"},
    {LASTBIT_VARIANT(order_bias_first, bias), "all the arithmetic of order = bias_first"},
    {LASTBIT_VARIANT(order_bias_last, bias), "all the arithmetic of order = bias_last"},
    {LASTBIT_VARIANT(dropped_bias, bias), "the bias is left out"},
    {LASTBIT_VARIANT(dropped_rounding, none), "intermediate values are not rounded to 16 bits"},
    {LASTBIT_VARIANT(dropped_input_rounding, none),
     "what is rotated is not rounded to 16 bits first"},
    {LASTBIT_VARIANT(dropped_table_rounding, none),
     "cos, sin and biases are not rounded to 16 bits"},
    {LASTBIT_VARIANT(dropped_product_rounding, none),
     "a rotation's products are not rounded to 16 bits"},
    {LASTBIT_VARIANT(rounded_parameters, none),
     "parameters are rounded to the input's dtype first"},
    {LASTBIT_VARIANT(rounded_before_activation, none), "an extra rounding before the activation"},
    {LASTBIT_VARIANT(rounded_before_residual, none),
     "an extra rounding before the residual is added"},
    {LASTBIT_VARIANT(contracted_fma, fusion),
     "a product is fused into its sum (in a rotation, cos's)"},
    {LASTBIT_VARIANT(contracted_fma_sin, fusion), "a rotation fuses the products with sin"},
    {LASTBIT_VARIANT(contracted_fma_first, fusion),
     "a rotation fuses the products of a pair's first value"},
    {LASTBIT_VARIANT(contracted_fma_second, fusion),
     "a rotation fuses the products of a pair's second value"},
    {LASTBIT_VARIANT(unfused_fma, fusion), "every fused multiply-add is done in two steps"},
    {LASTBIT_VARIANT(unfused_rotation, fusion), "a rotation fuses neither product"},
    {LASTBIT_VARIANT(truncated_store, store),
     "the store truncates; it should round to nearest even"},
    {LASTBIT_VARIANT(ties_away_store, store), "the store rounds ties away from zero, not to even"},
    {LASTBIT_VARIANT(truncated_intermediates, none),
     "intermediate values are truncated to 16 bits"},
    {LASTBIT_VARIANT(flushed_subnormals, none), "float32 arithmetic flushes subnormals to zero"},
    {LASTBIT_VARIANT(flushed_subnormal_inputs, none), "subnormal inputs are read as zero"},
    {LASTBIT_VARIANT(flushed_subnormal_outputs, none), "subnormal outputs are stored as zero"},
    {LASTBIT_VARIANT(accumulate_16bit, accumulator), "sums are accumulated in 16 bits"},
    {LASTBIT_VARIANT(accumulate_16bit_products, accumulator),
     "sums and their products are in 16 bits"},
    {LASTBIT_VARIANT(accumulate_16bit_state, none), "the scan keeps its state in 16 bits"},
    {LASTBIT_VARIANT(sequential_sum, none), "sums run in index order, in one accumulator"},
    {LASTBIT_VARIANT(ignored_state, state), "the incoming state is taken for zeros"},
    {LASTBIT_VARIANT(stale_state, state), "the state is not updated"},
    {LASTBIT_VARIANT(ignored_boundaries, none), "packed sequences leak into each other"},
};
#undef LASTBIT_VARIANT

constexpr bool rows_are_in_order() {
  for (size_t i = 0; i < std::size(kRows); ++i) {
    if (kRows[i].fault != static_cast<Fault>(i)) return false;
  }
  return std::size(kRows) == static_cast<size_t>(Fault::count);
}
static_assert(rows_are_in_order() && std::size(kRows) <= 8 * sizeof(Faults));

}  // namespace

Faults rivals_of(Fault fault) {
  const Family family = kRows[static_cast<size_t>(fault)].family;
  Faults rivals = bit_of(fault);
  for (const Row& row : kRows) {
    if (family != Family::none && row.family == family) rivals |= bit_of(row.fault);
  }
  return rivals;
}

std::vector<Variant> known_variants() {
  std::vector<Variant> variants;
  for (const Row& row : kRows) variants.push_back({row.name, row.description});
  return variants;
}

}  // namespace lastbit::cases
