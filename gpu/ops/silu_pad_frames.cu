#include "gpu/logistic.cuh"
#include "ops/silu_pad_frames/common.hpp"

namespace lastbit::detail::gpu {
namespace {

using Args = SiluPadFramesArgs;

constexpr int kPacksPerThread = 4;
constexpr int64_t kMaxTileBytes = 32 << 10;

/// The offsets of one frame of one channel, numbered as in y.
struct Plane {
  int64_t in_x;  // Or in the front frames.
  int64_t in_y;
  bool is_front;
};

struct Planes {
  Divisor frames;
  Divisor channels;

  LASTBIT_DEVICE Plane locate(const Args& a, int64_t index) const {
    const auto [video_channel, frame] = frames.divide(index);
    const auto [video, channel] = channels.divide(video_channel);
    return {frame < a.front ? offset_of(a.front_frames, video, channel, frame)
                            : offset_of(a.x, video * a.frames + frame - a.front, channel),
            offset_of(a.y, video, channel, frame), frame < a.front};
  }
};

struct Tiling {
  int rows;
  SmallDivisor tiles_per_plane;
  SmallDivisor packs_per_row;  // Of x.
  SmallDivisor margins;        // The padded elements of a row.
};

/// Padding shifts each row of y against its row of x. A block therefore builds some rows of y in
/// shared memory, at y's alignment, so that both tensors move in whole packs.
template <DType kType>
__global__ void __launch_bounds__(kBlock)
    silu_pad_tiled(LASTBIT_IN_PLACE Args a, Planes planes, Tiling tiling) {
  constexpr int kLanes = lanes_of(kType);
  using Element = Word<kType>;
  extern __shared__ uint4 shared[];
  const auto thread = static_cast<int>(threadIdx.x);
  const auto [plane_index, tile_index] =
      tiling.tiles_per_plane.divide(static_cast<int>(blockIdx.x));
  const Plane plane = planes.locate(a, plane_index);
  const auto padding = static_cast<int>(a.padding);
  const auto width = static_cast<int>(a.y.shape[4]);
  const int first_row = tile_index * tiling.rows;
  const int rows = min(tiling.rows, static_cast<int>(a.y.shape[3]) - first_row);
  const int64_t first = plane.in_y + int64_t{first_row} * width;
  const int shift = misalignment(kType, a.y.data, first);
  Element* const tile = reinterpret_cast<Element*>(shared) + shift;

  if (!plane.is_front) {
    Bits<kLanes> bits[kPacksPerThread];
    int places[kPacksPerThread];
#pragma unroll
    for (int i = 0; i < kPacksPerThread; ++i) {
      const auto [row, pack] = tiling.packs_per_row.divide(thread + i * kBlock);
      const int column = pack * kLanes;
      places[i] = row < rows ? row * width + padding + column : -1;
      const int source =
          source_of(a.pad_mode, first_row + row - padding, static_cast<int>(a.x.shape[3]));
      bits[i] = {};  // Whose SiLU is +0.
      if (row < rows && source >= 0) {
        bits[i] = fetch<kLanes>(kType, a.x.data, plane.in_x + source * a.x.strides[3] + column);
      }
    }
#pragma unroll
    for (int i = 0; i < kPacksPerThread; ++i) {
      if (places[i] < 0) continue;
      const Bits<kLanes> result = narrow(kType, silu_of(math_of(a), widen(kType, bits[i])));
#pragma unroll
      for (int c = 0; c < kLanes; ++c)
        deposit(kType, tile + places[i], c, element_of(kType, result, c));
    }
    __syncthreads();
    const int inner = width - 2 * padding;
    for (int i = thread; i < rows * 2 * padding; i += kBlock) {
      const auto [row, margin] = tiling.margins.divide(i);
      const int column = margin + (margin < padding ? -padding : inner - padding);
      Element* const line = tile + row * width + padding;
      const int source = source_of(a.pad_mode, column, inner);
      line[column] = source < 0 ? 0 : line[source];
    }
    __syncthreads();
  } else if (a.front_frames.present()) {
    const Element* const cached =
        static_cast<const Element*>(a.front_frames.data) + plane.in_x + int64_t{first_row} * width;
#pragma unroll 8
    for (int i = thread; i < rows * width; i += kBlock) tile[i] = cached[i];
    __syncthreads();
  }

  const bool is_blank = plane.is_front && !a.front_frames.present();
  const int count = rows * width;
  Element* const y = static_cast<Element*>(a.y.data) + first;
  for (int at = thread * kLanes - shift; at < count; at += kBlock * kLanes) {
    if (at >= 0 && at + kLanes <= count) {
      deposit(kType, y, at, is_blank ? Bits<kLanes>{} : fetch<kLanes>(kType, tile, at));
      continue;
    }
#pragma unroll 1
    for (int i = max(at, 0); i < min(at + kLanes, count); ++i) y[i] = is_blank ? 0 : tile[i];
  }
}

__global__ void silu_pad_strided(LASTBIT_IN_PLACE Args a, Planes planes, Divisor height,
                                 Divisor width, int64_t count) {
  if (thread_index() >= count) return;
  const auto [line, column] = width.divide(thread_index());
  const auto [plane_index, row] = height.divide(line);
  const Plane plane = planes.locate(a, plane_index);
  const int64_t to = plane.in_y + row * a.y.strides[3] + column * a.y.strides[4];
  if (const Tensor& cached = a.front_frames; plane.is_front && cached.present()) {
    return move_bits(cached, plane.in_x + row * cached.strides[3] + column * cached.step(), a.y,
                     to);
  }
  const int64_t from_row = source_of(a.pad_mode, row - a.padding, a.x.shape[3]);
  const int64_t from_column = source_of(a.pad_mode, column - a.padding, a.x.shape[4]);
  const int64_t from = plane.in_x + from_row * a.x.strides[3] + from_column * a.x.strides[4];
  const bool is_zero = plane.is_front || from_row < 0 || from_column < 0;
  store(a.y, to, is_zero ? 0.0F : silu(math_of(a), load(a.x, from)));
}

bool has_dense_planes(const Tensor& video) {
  return !video.present() || (video.strides[4] == 1 && video.strides[3] == video.width());
}

}  // namespace

void run(const Args& a, Queue& queue) {
  const Planes planes{Divisor(a.y.shape[2]), Divisor(a.y.shape[1])};
  const int lanes = lanes_of(a.x.dtype);
  const int64_t height = a.y.shape[3];
  const int64_t width = a.y.shape[4];
  const int64_t row_bytes = width * size_of(a.y.dtype);
  const int64_t packs = most(a.x.width() / lanes, 1);
  const int64_t most_rows = least(kBlock * kPacksPerThread / packs, kMaxTileBytes / row_bytes);
  if (most_rows == 0 || height > INT32_MAX / 4 || !are_whole_packs(lanes, a.x) ||
      a.x.width() == 0 || !has_dense_planes(a.y) || !has_dense_planes(a.front_frames)) {
    return queue.launch(silu_pad_strided, threads_for(a.y.size()), a, planes, Divisor(height),
                        Divisor(width), a.y.size());
  }
  const int64_t tiles = ceil_div(height, most_rows);
  const int64_t rows = ceil_div(height, tiles);
  const Grid grid{a.y.rows() / height * tiles, kBlock,
                  static_cast<size_t>(rows * row_bytes + kPackBytes)};
  queue.launch(with_constant(a.x.dtype, [](auto type) { return silu_pad_tiled<type>; }), grid, a,
               planes,
               {static_cast<int>(rows), SmallDivisor(tiles), SmallDivisor(packs),
                SmallDivisor(2 * a.padding)});
}

}  // namespace lastbit::detail::gpu
