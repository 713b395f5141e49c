#include "lastbit/cast_rope.hpp"

#include "element.hpp"
#include "operation.hpp"
#include "ops/rotary.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = CastRopeArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(x), Role::input},
    {LASTBIT_FIELD(cos), Role::input, Presence::optional},
    {LASTBIT_FIELD(sin), Role::input, Presence::optional},
    {LASTBIT_FIELD(y), Role::output, Presence::required, {"x"}},
};
constexpr std::span<const OptionField> kOptions;

bool check(Checker& c, const Args& a) {
  return c.rank(a.x, 4, "[B, T, H, D]") && check_rotary(c, a.x, a.cos, a.sin) &&
         c.output(a.y, DType::bf16, a.x.dims());
}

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

Scratch reference::scratch(const Args& /*args*/) { return {}; }

void reference::run(const Args& args, const Launch& launch) {
  const int64_t tokens = args.x.shape[1];
  const int64_t heads = args.x.shape[2];
  for_each_index(launch, args.x.rows(), args.x.width() * kScalarCost, [&](int64_t row) {
    rotate_head(args, row / heads / tokens, row / heads % tokens, row % heads);
  });
}

}  // namespace detail

LASTBIT_DEFINE_OPERATION(cast_rope);

}  // namespace lastbit
