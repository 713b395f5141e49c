// What the description of attention cannot state.

#include <cfloat>

#include "checker.hpp"
#include "generated/declarations.hpp"
#include "ops/attention/common.hpp"

namespace lastbit::detail {

bool unusual::before(Checker& c, const AttentionArgs& a) {
  for (const Tensor* cache : {&a.k, &a.v}) {
    if (cache->dtype == DType::u8 && cache->width() % attend::kBlockBytes != 0) {
      return c.fail(c.name(*cache), "rows of whole Q8_0 blocks, a multiple of 34 bytes",
                    cache->width());
    }
  }
  return a.k.dtype != DType::u8 || a.q.width() % attend::kBlockChannels == 0 ||
         c.fail("q", "a multiple of 32 channels, since k is Q8_0", a.q.width());
}

bool unusual::after(Checker& c, const AttentionArgs& a) {
  if (a.offset < -attend::kMostPositions || a.offset > attend::kMostPositions) {
    return c.fail("offset", "a size of at most ", attend::kMostPositions, a.offset);
  }
  if (a.window.has_value() && *a.window < 1) return c.fail("window", "at least 1", *a.window);
  const auto cap = static_cast<float>(a.soft_cap.value_or(1));
  if (!(cap > 0 && cap <= FLT_MAX)) {
    return c.fail("soft_cap", "a positive, finite float32",
                  cap == 0 ? "0" : (cap < 0 ? "a negative one" : "infinity or NaN"));
  }
  return magnitude(static_cast<float>(a.scale.value_or(1))) <= FLT_MAX ||
         c.fail("scale", "a finite float32", "infinity or NaN");
}

}  // namespace lastbit::detail
