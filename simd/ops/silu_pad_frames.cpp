#include "ops/silu_pad_frames/common.hpp"

#include <algorithm>
#include <cstring>

#include "carver.hpp"
#include "element.hpp"
#include "simd/logistic/runs.hpp"
#include "simd/row_writer.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Rows that are short or strided are activated together, up to this many elements.
constexpr int64_t kBatch = 1024;

struct Space {
  const SiluPadFramesArgs& a;
  Carver<> carver;
  std::byte* batch = carver.take<std::byte>(round_up(std::max(kBatch, a.x.width()), kMaxBlock),
                                            size_of(a.x.dtype));
  std::byte* row = carver.take<std::byte>(row_buffer_bytes(a.y.width() * size_of(a.y.dtype)));
};

/// SiLU of the rows of one plane of x.
template <class T>
class PlaneReader {
 public:
  PlaneReader(const SiluPadFramesArgs& args, std::byte* scratch)
      : silu_(silu_run(args.x.dtype)),
        math_(math_of(args)),
        width_(args.x.width()),
        height_(args.x.shape[3]),
        stride_(args.x.strides[3]),
        direct_(args.x.step() == 1 && width_ >= 4 * kMaxBlock),
        batch_(reinterpret_cast<T*>(scratch)) {}

  void open(const Run& plane) {
    plane_ = plane;
    first_ = end_ = 0;
  }

  HWY_INLINE void activate(int64_t row, T* to) {
    if (direct_) {
      const T* x = static_cast<const T*>(plane_.data) + row * stride_;
      const int64_t last = width_ - block();
      silu_(math_, x, to, width_ & -block(), false);
      if (width_ % block() != 0) silu_(math_, x + last, to + last, block(), false);
      return;
    }
    if (row < first_ || row >= end_) activate_batch(row);
    std::memcpy(to, batch_ + (row - first_) * width_, static_cast<size_t>(width_) * sizeof(T));
  }

 private:
  /// A batch starts at `row` when walking forwards, and ends there when mirroring.
  void activate_batch(int64_t row) {
    const int64_t rows = std::max<int64_t>(1, kBatch / width_);
    first_ = row == end_ && row > 0 ? row : std::max<int64_t>(0, row - rows + 1);
    end_ = std::min(height_, first_ + rows);
    const int64_t count = (end_ - first_) * width_;
    const int64_t padded = round_up(count, block());
    T* source = static_cast<T*>(plane_.data) + first_ * stride_;
    const bool joined = plane_.step == 1 && stride_ == width_;
    if (!joined || padded != count) {
      std::memset(batch_ + padded - block(), 0, static_cast<size_t>(block()) * sizeof(T));
      for (int64_t i = 0; i < (joined ? 1 : end_ - first_); ++i) {
        copy({source + i * stride_, plane_.dtype, plane_.step}, {batch_ + i * width_, plane_.dtype},
             joined ? count : width_);
      }
      source = batch_;
    }
    silu_(math_, source, batch_, padded, false);
  }

  LogisticRun silu_;
  Math math_;
  int64_t width_;
  int64_t height_;
  int64_t stride_;
  bool direct_;
  T* batch_;  // Holds the rows [first_, end_).
  Run plane_{nullptr, DType::f32};
  int64_t first_ = 0;
  int64_t end_ = 0;
};

template <class T>
HWY_INLINE void pad_row(PadMode mode, T* inside, int64_t width, int64_t padding) {
  const int64_t mirror = mode == PadMode::reflect ? 1 : 0;
  for (int64_t i = 1; i <= padding; ++i) {
    inside[-i] = mode == PadMode::zeros ? T{} : inside[mirror * i];
    inside[width - 1 + i] = mode == PadMode::zeros ? T{} : inside[width - 1 - mirror * i];
  }
}

/// Rows [begin, end) of y, counted over all its axes but the last.
template <class T>
void fill_rows(const SiluPadFramesArgs& args, int64_t begin, int64_t end, std::byte* scratch,
               bool stream) {
  const Tensor& x = args.x;
  const Tensor y = args.y;
  const int64_t padding = args.padding;
  const int64_t height = y.shape[3];
  const int64_t width = x.width();
  const Space space{args, scratch};
  PlaneReader<T> reader(args, space.batch);
  RowWriter writer(space.row, stream);
  for (int64_t plane = begin / height; plane * height < end; ++plane) {
    const int64_t frame = plane % y.shape[2] - args.front;
    const int64_t channel = plane / y.shape[2] % y.shape[1];
    const int64_t b = plane / y.shape[2] / y.shape[1];
    T* rows = static_cast<T*>(y.data) + offset_of(y, b, channel, frame + args.front);
    if (frame >= 0)
      reader.open(run_at(x, offset_of(x, b * args.frames + frame, channel), x.step()));
    const int64_t last = std::min(height, end - plane * height);
    for (int64_t row = std::max<int64_t>(0, begin - plane * height); row < last; ++row) {
      auto* target =
          static_cast<T*>(writer.begin_row({rows + row * y.strides[3], y.dtype, y.strides[4]}));
      const int64_t source = source_of(args.pad_mode, row - padding, height - 2 * padding);
      if (const Tensor& cached = args.front_frames; frame < 0 && cached.present()) {
        copy(run_at(cached, offset_of(cached, b, channel, frame + args.front, row), cached.step()),
             {target, y.dtype}, y.shape[4]);
      } else if (frame < 0 || source < 0 || width == 0) {
        std::memset(target, 0, static_cast<size_t>(y.shape[4]) * sizeof(T));
      } else {
        reader.activate(source, target + padding);
        pad_row(args.pad_mode, target + padding, width, padding);
      }
      writer.end_row(y.shape[4]);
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

Scratch scratch(const SiluPadFramesArgs& args) {
  return {.per_worker = Space{args, nullptr}.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
