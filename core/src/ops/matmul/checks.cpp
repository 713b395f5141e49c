// Which orders exist for which operands, and the scales' shapes.

#include "backends.hpp"
#include "checker.hpp"
#include "lastbit/names.hpp"
#include "ops/matmul/common.hpp"

namespace lastbit::detail {
namespace {

bool card_takes_operands(Checker& c, const MatmulArgs& a) {
  if (!product::uses_tensor_core(a) || tensor_core_dtypes(a.card).has(a.a.dtype)) return true;
  Status& status = c.expected("card");
  status << "one whose tensor core takes "
         << (a.a.dtype == DType::f32 ? "tf32" : name_of(a.a.dtype));
  const char* separator = " (";
  for (size_t i = 0; i < names(a.card).size(); ++i) {
    if (!tensor_core_dtypes(static_cast<Card>(i)).has(a.a.dtype)) continue;
    status << separator << names(a.card)[i];
    separator = ", ";
  }
  status << "), got " << name_of(a.card);
  return false;
}

bool can_widen(Checker& c, const MatmulArgs& a) {
  if (!is_fp8(a.a.dtype))
    return c.fail("a", "e4m3 or e5m2, since widen is set", name_of(a.a.dtype));
  if (!product::uses_tensor_core(a))
    return c.fail("order", "gpu, since widen is set", name_of(a.order));
  return a.card == Card::h100 || c.fail("card", "h100, since widen is set", name_of(a.card));
}

bool has_known_parts(Checker& c, const MatmulArgs& a) {
  if (a.promote < 0 || a.promote % product::kPartGrain != 0) {
    return c.fail("promote", "0 or a positive multiple of ", product::kPartGrain, a.promote);
  }
  const bool by_blocks = product::scales_blocks(a.scaling);
  if (by_blocks && a.promote != 0 && a.promote != product::kScaleBlock) {
    return c.fail("promote", "0 or the length of a scale's block, ", product::kScaleBlock,
                  a.promote);
  }
  if (!(by_blocks || a.promote > 0) || !product::summation_of(a).core.adds_sum_last) return true;
  return c.fail("card", "h100 or l40s for fp8 with promotion or with scales by block",
                name_of(a.card));
}

bool scales_fit(Checker& c, const MatmulArgs& a) {
  if (!a.a_scale.present()) {
    return a.scaling == Scaling::none ||
           c.fail("a_scale", "a tensor, since scaling is set", "none");
  }
  const int64_t rows = a.a.shape[a.a.rank - 2];
  const int64_t columns = a.b.width();
  const int64_t blocks = ceil_div(a.a.width(), product::kScaleBlock);
  switch (a.scaling) {
    case Scaling::none:
      break;
    case Scaling::tensor:
      return c.shape(a.a_scale, {1, 1}) && c.shape(a.b_scale, {1, 1});
    case Scaling::row:
      return c.shape(a.a_scale, {rows, 1}, "[M, 1]") && c.shape(a.b_scale, {1, columns}, "[1, N]");
    case Scaling::block:
      return c.shape(a.a_scale, {rows, blocks}, "[M, K / 128]") &&
             c.shape(a.b_scale, {blocks, ceil_div(columns, product::kScaleBlock)},
                     "[K / 128, N / 128]");
    case Scaling::strip:
      return c.shape(a.a_scale, {rows, blocks}, "[M, K / 128]") &&
             c.shape(a.b_scale, {blocks, columns}, "[K / 128, N]");
  }
  return c.fail("scaling", "tensor, row, block or strip, since a_scale is given", "none");
}

}  // namespace

bool unusual::after(Checker& c, const MatmulArgs& a) {
  return card_takes_operands(c, a) && (!a.widen || can_widen(c, a)) && has_known_parts(c, a) &&
         scales_fit(c, a);
}

}  // namespace lastbit::detail
