#include "lastbit/rms_rope.hpp"

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"
#include "math/dot.hpp"
#include "math/sfu.hpp"
#include "ops/rotary.hpp"

namespace lastbit::detail {
namespace {

using Args = RmsRopeArgs;

void normalise_head(const Args& args, const Tensor& heads, int64_t b, int64_t t, int64_t head) {
  const int64_t width = heads.width();
  const auto x = [&](int64_t c) { return get(heads, b, t, head, c); };
  const auto eps = static_cast<float>(args.eps.value_or(0));
  const float scale = rsqrt_ftz(dot32(width, x, x) / static_cast<float>(width) + eps);
  const auto n = [&](int64_t c) { return round_to(heads.dtype, x(c) * scale); };
  const auto at = [&](const Tensor& table, int64_t c) {
    return load(table, rotary_row(table, b, t) + c * table.step());
  };
  const int64_t half = rotary_half(args.cos);
  for (int64_t c = 0; c < half; ++c) {
    const float low = n(c);
    const float high = n(c + half);
    put(fma(at(args.cos, c), low, -at(args.sin, c) * high), heads, b, t, head, c);
    put(fma(at(args.sin, c + half), low, at(args.cos, c + half) * high), heads, b, t, head,
        c + half);
  }
  for (int64_t c = 2 * half; c < width; ++c) put(n(c), heads, b, t, head, c);
}

}  // namespace

bool unusual::before(Checker& c, const Args& a) {
  if (!a.eps.has_value()) return c.fail("eps", "a number", "none");
  return *a.eps >= 0 || c.fail("eps", "at least 0", *a.eps < 0 ? "a negative number" : "NaN");
}

void reference::run(const Args& args, const Launch& launch) {
  for (const Tensor* tensor : {&args.q, &args.k}) {
    if (tensor->size() == 0) continue;
    const int64_t tokens = tensor->shape[1];
    const int64_t heads = tensor->shape[2];
    for_each_index(launch, tensor->rows(), tensor->width() * kScalarCost, [&](int64_t row) {
      normalise_head(args, *tensor, row / heads / tokens, row / heads % tokens, row % heads);
    });
  }
}

}  // namespace lastbit::detail
