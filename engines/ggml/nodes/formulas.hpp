#pragma once

// Short forms of the library's elementwise calls, from which the translations compose formulas.

#include <cstdint>
#include <functional>

#include "lastbit/choices.hpp"
#include "plan.hpp"

namespace lastbit::ggml {

/// Makes two axes of one, of which the second has the length `inner`.
Tensor split(const Tensor& tensor, int axis, int64_t inner);

/// A number, or a tensor that repeats along its axes of length 1 and along leading ones that it
/// lacks.
class Operand {
 public:
  Operand(float number) : number_(number) {}          // NOLINT(*-explicit-*)
  Operand(const Tensor& tensor) : tensor_(tensor) {}  // NOLINT(*-explicit-*)

  /// As a view with the shape of `result`.
  Tensor like(const Tensor& result, Plan& plan) const;

 private:
  Tensor tensor_;
  float number_ = 0;
};

/// Each of these adds the call that sets `y`, and returns `y`.
Tensor combine(Plan& plan, BinaryFunction function, const Operand& a, const Operand& b,
               const Tensor& y);
Tensor multiply_add(Plan& plan, const Operand& a, const Operand& b, const Operand& c,
                    const Tensor& y);
Tensor apply(Plan& plan, Function function, const Operand& x, const Tensor& y);
Tensor limit(Plan& plan, const Tensor& x, float lowest, float highest, const Tensor& y);

/// Temporary float32 memory with the shape of `model`.
inline Tensor temporary_like(Plan& plan, const Tensor& model) {
  return plan.temporary(DType::f32, model.dims());
}

/// A lasting float32 row of value(0), value(1) and so on.
Tensor constants(Plan& plan, int64_t count, const std::function<float(int64_t)>& value);

/// The library's `power`, at once.
float raised(float base, float exponent);

/// What ALiBi multiplies each head's mask by, for a positive `max_bias`.
Tensor alibi_slopes(int64_t heads, float max_bias, Plan& plan);

/// ggml repeats a whole `tile` along any axis whose length is a multiple of the tile's. This calls
/// body(x, tile, y) with parts of the three that have one shape, and together cover `y`.
void for_each_tiling(const Tensor& x, const Tensor& tile, const Tensor& y,
                     const std::function<void(const Tensor&, const Tensor&, const Tensor&)>& body);

}  // namespace lastbit::ggml
