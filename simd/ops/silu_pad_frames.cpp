// Wide, dense rows go straight from x to y. All others go through tiles of several rows and
// channels, which are activated as one run.

#include "ops/silu_pad_frames/common.hpp"

#include <algorithm>
#include <cstring>

#include "carver.hpp"
#include "element.hpp"
#include "simd/math/logistic/runs.hpp"
#include "simd/memory/grid.hpp"
#include "simd/memory/row_writer.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = SiluPadFramesArgs;

bool has_wide_rows(const Args& args) {
  return args.x.step() == 1 && args.y.step() == 1 && args.x.width() >= 4 * kMaxPairLanes;
}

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
void fill_rows(const Args& args, int64_t begin, int64_t end, std::byte* scratch, bool stream) {
  const Tensor& x = args.x;
  const Tensor y = args.y;
  const int64_t padding = args.padding;
  const int64_t height = y.shape[3];
  const int64_t width = x.width();
  const LogisticRun silu = silu_run(x.dtype);
  const Math math = math_of(args);
  RowWriter writer(scratch, stream);
  for (int64_t plane = begin / height; plane * height < end; ++plane) {
    const int64_t frame = plane % y.shape[2] - args.front;
    const int64_t channel = plane / y.shape[2] % y.shape[1];
    const int64_t b = plane / y.shape[2] / y.shape[1];
    T* rows = static_cast<T*>(y.data) + offset_of(y, b, channel, frame + args.front);
    const int64_t inputs = frame < 0 ? 0 : offset_of(x, b * args.frames + frame, channel);
    const int64_t last = std::min(height, end - plane * height);
    for (int64_t row = std::max<int64_t>(0, begin - plane * height); row < last; ++row) {
      auto* target =
          static_cast<T*>(writer.begin_row({rows + row * y.strides[3], y.dtype, y.strides[4]}));
      const int64_t source = source_of(args.pad_mode, row - padding, height - 2 * padding);
      if (const Tensor& cached = args.front_frames; frame < 0 && cached.present()) {
        copy(run_at(cached, offset_of(cached, b, channel, frame + args.front, row), cached.step()),
             {target, y.dtype}, y.shape[4]);
      } else if (frame < 0 || source < 0) {
        std::memset(target, 0, static_cast<size_t>(y.shape[4]) * sizeof(T));
      } else {
        const T* from = static_cast<const T*>(x.data) + inputs + source * x.strides[3];
        const int64_t tail = width - pair_lanes();
        silu(math, from, target + padding, width & -pair_lanes(), false);
        if (width % pair_lanes() != 0)
          silu(math, from + tail, target + padding + tail, pair_lanes(), false);
        pad_row(args.pad_mode, target + padding, width, padding);
      }
      writer.end_row(y.shape[4]);
    }
  }
  writer.finish();
}

/// Some rows of some channels of one frame of y.
struct Tile {
  int64_t batch;
  int64_t frame;
  int64_t channel;
  int64_t channels;
  int64_t row;
  int64_t rows;

  /// In y, or in the frames that stand in front.
  Box in(const Tensor& t) const {
    return {grid_at(t, offset_of(t, batch, channel, frame, row), t.strides[3], t.strides[4]),
            t.strides[1]};
  }
};

struct Tiling {
  int64_t channels;  // The most in a tile.
  int64_t rows;
  int64_t groups;  // Of channels.
  int64_t bands;   // Of rows.

  explicit Tiling(const Args& args) {
    const Tensor& y = args.y;
    const int64_t width = std::max<int64_t>(y.width(), 1);
    if (y.size() <= kTileArea) {
      channels = y.shape[1], rows = y.shape[3], groups = bands = 1;
      return;
    }
    const auto within = [](int64_t count, int64_t most) {
      return std::max<int64_t>(std::min(count, most), 1);
    };
    // Where channels lie side by side, a tile takes whole cache lines of them.
    const bool channels_last = args.x.strides[1] == 1 || y.strides[1] == 1;
    const int64_t least =
        channels_last ? within(4 * kTileArea / width, std::min(kMaxPairLanes, y.shape[1])) : 1;
    rows = within(kTileArea / width / least, y.shape[3]);
    channels = within(kTileArea / width / rows / least, ceil_div(y.shape[1], least)) * least;
    groups = ceil_div(y.shape[1], channels);
    bands = ceil_div(y.shape[3], rows);
  }

  Tile tile(const Tensor& y, int64_t index) const {
    if (index == 0) return at(y, 0, 0, 0, 0);
    const int64_t frame = index / groups / bands;
    return at(y, frame / y.shape[2], frame % y.shape[2], index % groups * channels,
              index / groups % bands * rows);
  }

  Tile after(const Tensor& y, const Tile& t) const {
    if (t.channel + channels < y.shape[1])
      return at(y, t.batch, t.frame, t.channel + channels, t.row);
    if (t.row + rows < y.shape[3]) return at(y, t.batch, t.frame, 0, t.row + rows);
    return t.frame + 1 < y.shape[2] ? at(y, t.batch, t.frame + 1, 0, 0)
                                    : at(y, t.batch + 1, 0, 0, 0);
  }

  Tile at(const Tensor& y, int64_t batch, int64_t frame, int64_t channel, int64_t row) const {
    return {batch,   frame,
            channel, std::min(channels, y.shape[1] - channel),
            row,     std::min(rows, y.shape[3] - row)};
  }
};

/// Rows are moved in whole vectors, which may reach beyond the last.
struct TileSpace {
  const Tensor& y;
  const Tiling& tiling;
  Carver<> carver;
  int64_t area = saturating_product(tiling.channels * tiling.rows, y.width()) + 2 * kMaxPairLanes;
  std::byte* activated = carver.take<std::byte>(area, size_of(y.dtype));
  std::byte* padded = carver.take<std::byte>(area, size_of(y.dtype));
};

/// SiLU of `rows` rows of x from `first` on, in each of the tile's channels.
template <class T>
void activate_rows(const Args& args, const Tile& tile, int64_t first, int64_t rows, T* to) {
  const Tensor& x = args.x;
  const int64_t frame = tile.batch * args.frames + tile.frame - args.front;
  const Box from{grid_at(x, offset_of(x, frame, tile.channel, 0, first), x.strides[3], x.step()),
                 x.strides[1]};
  const int64_t count = tile.channels * rows * x.width();
  const bool is_run = count % pair_lanes() == 0 && x.step() == 1 && x.strides[3] == x.width() &&
                      (tile.channels == 1 || x.strides[1] == rows * x.width());
  if (!is_run) {
    std::fill_n(to + (count & -pair_lanes()), pair_lanes(), T{});
    copy_box(from, dense_box(to, x.dtype, rows, x.width()), tile.channels, rows, x.width());
  }
  silu_run(x.dtype)(math_of(args), is_run ? from.grid.data : to, to, round_up(count, pair_lanes()),
                    false);
}

template <class T>
void pad_tile(const Args& args, const Tile& tile, T* activated, const Box& padded,
              bool may_overrun) {
  const hn::Repartition<T, DF> d;
  const auto size = static_cast<int64_t>(hn::Lanes(d));
  const PadMode mode = args.pad_mode;
  const int64_t padding = args.padding;
  const int64_t height = args.x.shape[3];
  const int64_t width = args.x.width();
  const int64_t begin = tile.row - padding;
  const int64_t end = begin + tile.rows;
  int64_t first = height;
  int64_t last = -1;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t source = source_of(mode, row, height);
    if (source >= 0) first = std::min(first, source), last = std::max(last, source);
  }
  const int64_t rows = std::max<int64_t>(last + 1 - first, 0);
  if (rows > 0) activate_rows(args, tile, first, rows, activated);
  for (int64_t channel = 0; channel < tile.channels; ++channel, activated += rows * width) {
    const Grid plane = padded.plane(channel);
    for (int64_t row = begin; row < end; ++row) {
      const int64_t source = source_of(mode, row, height);
      T* const to = plane.element<T>(row - begin);
      const auto at = [&](int64_t i) HWY_ATTR {
        return source < 0 ? hn::Zero(d) : hn::LoadU(d, activated + (source - first) * width + i);
      };
      if (width >= size) {
        cover(width, size, [&](int64_t i) HWY_ATTR { hn::StoreU(at(i), d, to + padding + i); });
      } else {
        may_overrun ? hn::StoreU(at(0), d, to + padding)
                    : hn::StoreN(at(0), d, to + padding, static_cast<size_t>(width));
      }
      pad_row(mode, to + padding, width, padding);
    }
  }
}

template <class T>
void fill_tiles(const Args& args, int64_t begin, int64_t end, std::byte* scratch, bool stream) {
  const Tensor& y = args.y;
  const Tiling tiling(args);
  const TileSpace space{y, tiling, scratch};
  T* const padded = reinterpret_cast<T*>(space.padded);
  // Part vectors are slow to store, so many narrow rows go through the buffer.
  const bool direct = !stream && y.step() == 1 && y.strides[3] == y.width() &&
                      (args.x.width() >= pair_lanes() || y.rows() <= kMaxPairLanes);
  Tile tile = tiling.tile(y, begin);
  for (int64_t index = begin; index < end; ++index, tile = tiling.after(y, tile)) {
    if (tile.frame < args.front && args.front_frames.present()) {
      copy_box(tile.in(args.front_frames), tile.in(y), tile.channels, tile.rows, y.width(), stream);
      continue;
    }
    const Box to = direct ? tile.in(y) : dense_box(padded, y.dtype, tile.rows, y.width());
    if (tile.frame < args.front || args.x.size() == 0) {
      for (int64_t channel = 0; channel < tile.channels; ++channel) {
        std::fill_n(to.plane(channel).element<T>(0), tile.rows * y.width(), T{});
      }
    } else {
      pad_tile(args, tile, reinterpret_cast<T*>(space.activated), to, !direct);
    }
    if (!direct) copy_box(to, tile.in(y), tile.channels, tile.rows, y.width(), stream);
  }
  if (stream) hwy::FlushStream();
}

}  // namespace

void run(const Args& args, const Launch& launch) {
  const Tensor& y = args.y;
  const bool stream = launch.streams(y.size() * size_of(y.dtype));
  const bool is_wide = has_wide_rows(args);
  const auto fill = with_dtype(y.dtype, [&]<DType kType>() HWY_ATTR {
    return is_wide ? fill_rows<Raw<kType>> : fill_tiles<Raw<kType>>;
  });
  int64_t tasks = y.rows();
  if (!is_wide) {
    const Tiling tiling(args);
    tasks = y.shape[0] * y.shape[2] * tiling.bands * tiling.groups;
  }
  for_each_range(launch, tasks, y.size() / tasks * logistic_cost(y.dtype, math_of(args)),
                 [&](int64_t begin, int64_t end, int worker)
                     HWY_ATTR { fill(args, begin, end, launch.worker_scratch(worker), stream); });
}

Scratch scratch(const Args& args) {
  const Tensor& y = args.y;
  if (!has_wide_rows(args))
    return {.per_worker = TileSpace{y, Tiling(args), nullptr}.carver.bytes()};
  return {.per_worker = static_cast<uint64_t>(row_buffer_bytes(y.width() * size_of(y.dtype)))};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
