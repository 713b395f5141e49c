#include <algorithm>

#include "merge_rows.hpp"
#include "simd/memory/fp8.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kPiece = 1024;

void cast_piece(Run from, const Run& to, int64_t count, bool saturate) {
  HWY_ALIGN uint16_t halves[kPiece];
  HWY_ALIGN float floats[kPiece];
  if (is_fp8(from.dtype)) {
    widen_fp8(from, halves, count);
    from = {halves, DType::f16};
  }
  if (from.dtype != DType::f32 || from.step != 1) {
    copy(from, {floats, DType::f32}, count);
    from.data = floats;
  }
  const auto* values = static_cast<const float*>(from.data);
  is_fp8(to.dtype) ? narrow_to_fp8(values, to, count, saturate) : store_floats(values, to, count);
}

}  // namespace

void run(const CastArgs& args, const Launch& launch) {
  // With a further axis, the last one can be merged too.
  const bool has_room = args.x.rank < kMaxRank;
  Tensor x = has_room ? args.x.unsqueeze(-1) : args.x;
  Tensor y = has_room ? args.y.unsqueeze(-1) : args.y;
  merge_rows({&x, &y});
  if (has_room) x = x.select(-1, 0), y = y.select(-1, 0);
  const int64_t width = y.width();
  const int64_t pieces = ceil_div(width, kPiece);
  for_each_index(launch, y.rows() * pieces, 2 * std::min(width, kPiece),
                 [&](int64_t item) HWY_ATTR {
                   const int64_t first = item % pieces * kPiece;
                   const auto piece = [&](const Tensor& t) {
                     return run_at(t, row_offset(t, item / pieces), t.step()) + first;
                   };
                   cast_piece(piece(x), piece(y), std::min(kPiece, width - first), args.saturate);
                 });
}

Scratch scratch(const CastArgs& /*args*/) { return {}; }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
