#include "ops/silu_pad_frames.hpp"

#include <algorithm>
#include <cstring>

#include "element.hpp"
#include "simd/logistic.hpp"
#include "simd/row_writer.hpp"

namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// The scratch for a source row that is strided or shorter than a block.
int64_t source_bytes(const SiluPadFramesArgs& args) {
  return round_up(args.x.width(), kMaxBlock) * size_of(args.x.dtype);
}

}  // namespace
}  // namespace lastbit::detail::simd::LASTBIT_TARGET

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

template <class T>
void fill_row(const SiluPadFramesArgs& args, LogisticRun silu, const Run& source, T* staged,
              T* row) {
  const Math math = math_of(args);
  const int64_t width = args.x.width();
  T* inside = row + args.padding;
  const auto* x = static_cast<const T*>(source.data);
  if (width < block()) std::memset(staged, 0, kMaxBlock * sizeof(T));
  if (width < block() || source.step != 1) {
    copy(source, {staged, source.dtype}, width);
    x = staged;
  }
  if (width < block()) {
    silu(math, staged, staged, block(), false);
    std::memcpy(inside, staged, static_cast<size_t>(width) * sizeof(T));
  } else {
    const int64_t whole = width & -block();
    silu(math, x, inside, whole, false);
    if (whole != width) silu(math, x + width - block(), inside + width - block(), block(), false);
  }
  for (int64_t i = 1; i <= args.padding; ++i) {
    inside[-i] = inside[i];
    inside[width - 1 + i] = inside[width - 1 - i];
  }
}

/// Rows [begin, end) of y, counted over all its axes but the last.
template <class T>
void fill_rows(const SiluPadFramesArgs& args, int64_t begin, int64_t end, std::byte* scratch,
               bool stream) {
  const Tensor& x = args.x;
  const Tensor& y = args.y;
  const LogisticRun silu = silu_run(x.dtype);
  const int64_t height = y.shape[3];
  RowWriter writer(scratch + source_bytes(args), stream);
  for (int64_t plane = begin / height; plane * height < end; ++plane) {
    const int64_t frame = plane % y.shape[2];
    const int64_t channel = plane / y.shape[2] % y.shape[1];
    const int64_t b = plane / y.shape[2] / y.shape[1];
    const int64_t last = std::min(height, end - plane * height);
    for (int64_t row = std::max<int64_t>(0, begin - plane * height); row < last; ++row) {
      auto* target = static_cast<T*>(
          writer.begin_row(run_at(y, offset_of(y, b, channel, frame, row), y.step())));
      if (frame < args.front) {
        std::memset(target, 0, static_cast<size_t>(y.width()) * sizeof(T));
      } else {
        const int64_t source = offset_of(x, b * args.frames + frame - args.front, channel, 0,
                                         reflect(row - args.padding, x.shape[3]));
        fill_row(args, silu, run_at(x, source, x.step()), reinterpret_cast<T*>(scratch), target);
      }
      writer.end_row(y.width());
    }
  }
  writer.finish();
}

}  // namespace

void run(const SiluPadFramesArgs& args, const Launch& launch) {
  const Tensor& y = args.y;
  const bool stream = launch.streams(y.size() * size_of(y.dtype));
  const auto fill = y.dtype == DType::f32 ? fill_rows<float> : fill_rows<uint16_t>;
  for_each_range(launch, y.rows(), y.width() * logistic_cost(y.dtype, math_of(args)),
                 [&](int64_t begin, int64_t end, int worker)
                     HWY_ATTR { fill(args, begin, end, launch.worker_scratch(worker), stream); });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const SiluPadFramesArgs& args) {
  return {.per_worker =
              static_cast<uint64_t>(LASTBIT_TARGET::source_bytes(args) +
                                    row_buffer_bytes(args.y.width() * size_of(args.y.dtype)))};
}
#endif

LASTBIT_SIMD_DISPATCH(SiluPadFramesArgs);

}  // namespace lastbit::detail::simd
