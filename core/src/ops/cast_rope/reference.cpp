#include "lastbit/cast_rope.hpp"

#include "backends.hpp"
#include "element.hpp"
#include "ops/rotary.hpp"

namespace lastbit::detail {
namespace {

using Args = CastRopeArgs;

float bf16(float value) { return round_to(DType::bf16, value); }

void rotate_head(const Args& args, int64_t b, int64_t t, int64_t head) {
  const auto x = [&](int64_t c) { return bf16(get(args.x, b, t, head, c)); };
  const auto times = [&](float value, const Tensor& table, int64_t c) {
    return bf16(value * bf16(load(table, rotary_row(table, b, t) + c * table.step())));
  };
  const int64_t half = rotary_half(args.cos);
  for (int64_t c = 0; c < half; ++c) {
    const float low = x(c);
    const float high = x(c + half);
    put(times(low, args.cos, c) - times(high, args.sin, c), args.y, b, t, head, c);
    put(times(high, args.cos, c + half) + times(low, args.sin, c + half), args.y, b, t, head,
        c + half);
  }
  for (int64_t c = 2 * half; c < args.x.width(); ++c) put(x(c), args.y, b, t, head, c);
}

}  // namespace

void reference::run(const Args& args, const Launch& launch) {
  const int64_t tokens = args.x.shape[1];
  const int64_t heads = args.x.shape[2];
  for_each_index(launch, args.x.rows(), args.x.width() * kScalarCost, [&](int64_t row) {
    rotate_head(args, row / heads / tokens, row / heads % tokens, row % heads);
  });
}

}  // namespace lastbit::detail
