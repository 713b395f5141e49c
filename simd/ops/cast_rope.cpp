#include <algorithm>

#include "element.hpp"
#include "simd/ops/rotary.hpp"
#include "simd/row_writer.hpp"

namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// The heads that are written as one row, if they follow each other in y.
constexpr int64_t kGroup = 4;

/// The scratch for a head of x that is strided.
int64_t head_bytes(const CastRopeArgs& args) {
  return round_up(args.x.width() * size_of(args.x.dtype), kCacheLine);
}

}  // namespace
}  // namespace lastbit::detail::simd::LASTBIT_TARGET

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <DType kType>
HWY_INLINE void cast_head(const Raw<kType>* x, uint16_t* y, int64_t width,
                          const Rotation& rotation) {
  const auto times = [](VF value, const float* table) HWY_ATTR {
    return round_to<DType::bf16, true>(hn::Mul(value, hn::LoadU(df, table)));
  };
  const auto rotate = [&](int64_t c, VF& low, VF& high) HWY_ATTR {
    if constexpr (kType != DType::bf16) {
      if (HWY_UNLIKELY(any_nan(low, high))) {
        low = tame_nan(low);
        high = tame_nan(high);
      }
      low = round_to<DType::bf16, true>(low);
      high = round_to<DType::bf16, true>(high);
    }
    const VF rotated_low = hn::Sub(times(low, rotation.cos + c), times(high, rotation.sin + c));
    high = hn::Add(times(high, rotation.cos + c + rotation.half),
                   times(low, rotation.sin + c + rotation.half));
    low = rotated_low;
  };
  rotate_head<kType, DType::bf16>(x, y, rotation.half, width, rotate,
                                  [](VF v) HWY_ATTR { return v; });
}

template <DType kType>
void cast_tokens(const CastRopeArgs& args, int64_t begin, int64_t end, std::byte* scratch,
                 bool stream) {
  const Tensor x = args.x;
  const Tensor y = args.y;
  const int64_t width = x.shape[3];
  const int64_t group = y.strides[3] == 1 && y.strides[2] == width ? kGroup : 1;
  const int64_t ahead = x.strides[2] * ceil_div(1024, width * size_of(kType));
  const Rotation rotation(args.cos, scratch);
  std::byte* staged = scratch + tables_bytes(args.cos);
  RowWriter writer(staged + head_bytes(args), stream);
  for (int64_t token = begin; token < end; ++token) {
    const int64_t b = token / x.shape[1];
    const int64_t t = token % x.shape[1];
    rotation.load(args.cos, args.sin, b, t);
    for (int64_t c = 0; c < 2 * rotation.half; c += lanes()) {
      for (float* table : {rotation.cos, rotation.sin})
        hn::Store(round_to<DType::bf16>(hn::Load(df, table + c)), df, table + c);
    }
    for (int64_t first = 0; first < x.shape[2]; first += group) {
      const int64_t heads = std::min(group, x.shape[2] - first);
      auto* target = static_cast<uint16_t*>(
          writer.begin_row(run_at(y, offset_of(y, b, t, first), y.strides[3])));
      const int64_t offset = offset_of(x, b, t, first);
      for (int64_t head = 0; head < heads; ++head) {
        Run source = run_at(x, offset + head * x.strides[2], x.strides[3]);
        if (source.step != 1) {
          copy(source, {staged, kType}, width);
          source.data = staged;
        }
        const auto* values = static_cast<const Raw<kType>*>(source.data);
        prefetch_head(values, width, ahead);
        cast_head<kType>(values, target + head * width, width, rotation);
      }
      writer.end_row(heads * width);
    }
  }
  writer.finish();
}

}  // namespace

void run(const CastRopeArgs& args, const Launch& launch) {
  const Tensor& x = args.x;
  const bool stream = launch.streams(args.y.size() * 2) && args.y.data != x.data;
  const auto cast =
      with_dtype(x.dtype, [](auto type) HWY_ATTR { return cast_tokens<decltype(type)::value>; });
  for_each_range(launch, x.shape[0] * x.shape[1], 4 * x.shape[2] * x.shape[3],
                 [&](int64_t begin, int64_t end, int worker)
                     HWY_ATTR { cast(args, begin, end, launch.worker_scratch(worker), stream); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const CastRopeArgs& args) {
  return {.per_worker =
              static_cast<uint64_t>(tables_bytes(args.cos) + LASTBIT_TARGET::head_bytes(args) +
                                    row_buffer_bytes(LASTBIT_TARGET::kGroup * args.y.width() * 2))};
}
#endif

LASTBIT_SIMD_DISPATCH(CastRopeArgs);

}  // namespace lastbit::detail::simd
