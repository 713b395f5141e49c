#pragma once

// What the tests of attention's portable order and of its GPU orders share.

#include <cmath>
#include <optional>

#include "support/sweep.hpp"

namespace lastbit::test::attention_calls {

inline Call make(AttentionArgs args, std::optional<DType> dtype = {}) {
  args.logsumexp = Tensor::contiguous(nullptr, DType::f32, {});
  if (const Status status = describe_outputs(args); !status.ok()) FAIL(status.message());
  args.y.dtype = dtype.value_or(args.y.dtype);
  return call_of(args);
}

/// Hides keys in runs of about `run`. `deviation` is that of the other entries.
inline Array random_mask(Random& random, DType dtype, const Dims& shape, int64_t run,
                         float deviation) {
  const Array mask = blank(dtype, shape);
  bool hides = random.chance(0.3);
  for (int64_t i = 0, size = mask.size(); i < size; ++i) {
    hides = hides != (random.between(0, run) == 0);
    if (dtype == DType::boolean) {
      set_bits(mask, i, hides ? 0 : random.pick({1U, 1U, 2U, 255U}));
    } else {
      set_value(mask, i, hides ? -HUGE_VAL : deviation * random.normal());
    }
  }
  return mask;
}

Call in_gpu_order(Source& source);

}  // namespace lastbit::test::attention_calls
