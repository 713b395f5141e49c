// What the description of attention cannot state.

#include <cfloat>

#include "checker.hpp"
#include "generated/declarations.hpp"
#include "lastbit/names.hpp"
#include "ops/attention/choice.hpp"
#include "ops/attention/common.hpp"

namespace lastbit::detail {
namespace {

bool order_takes_call(Checker& c, const AttentionArgs& a) {
  const char* const need = attend::unmet_need(a.order, a);
  if (need == nullptr) return true;
  Status& status = c.expected("order");
  const char* separator = "one that takes this call (";
  for (size_t i = 0; i < names(a.order).size(); ++i) {
    if (attend::unmet_need(static_cast<AttentionOrder>(i), a) != nullptr) continue;
    status << separator << names(a.order)[i];
    separator = ", ";
  }
  status << "), got " << name_of(a.order) << ", which needs " << need;
  return false;
}

bool has_known_block(Checker& c, const AttentionArgs& a) {
  if (!a.block) return true;
  if (a.order != AttentionOrder::triton)
    return c.fail("order", "triton, since block is set", name_of(a.order));
  return (*a.block >= attend::kLeastBlock && *a.block <= attend::kMostBlock &&
          (*a.block & (*a.block - 1)) == 0) ||
         c.fail("block", "16, 32, 64, 128 or 256", *a.block);
}

bool has_known_splits(Checker& c, const AttentionArgs& a) {
  if (!a.splits) return true;
  if (a.order != AttentionOrder::flash && a.order != AttentionOrder::cudnn_long) {
    return c.fail("order", "flash or cudnn_long, since splits is set", name_of(a.order));
  }
  return (*a.splits >= 1 && *a.splits <= attend::kMostSplits) ||
         c.fail("splits", "a number from 1 to ", attend::kMostSplits, *a.splits);
}

}  // namespace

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
  if (!(magnitude(static_cast<float>(a.scale.value_or(1))) <= FLT_MAX)) {
    return c.fail("scale", "a finite float32", "infinity or NaN");
  }
  if (!(magnitude(attend::scale_of(a)) <= FLT_MAX)) {
    return c.fail("soft_cap", "one that leaves scale / soft_cap a finite float32", "a smaller one");
  }
  return order_takes_call(c, a) && has_known_block(c, a) && has_known_splits(c, a);
}

}  // namespace lastbit::detail
