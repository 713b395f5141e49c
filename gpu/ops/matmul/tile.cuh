#pragma once

// A block computes one tile of one product. Its sums begin and end in shared memory, so that the
// kernels need not know the dtypes and strides of the results.

#include "gpu/pack.cuh"
#include "ops/matmul/common.hpp"

namespace lastbit::detail::gpu {

/// What is left of one operand from a tile's corner on. A *line* is a row of `a` or a column of
/// `b`.
struct Operand {
  const char* data;
  int64_t line_step;  // In bytes, as `term_step` is.
  int64_t term_step;
  int64_t lines;
};

struct Tile {
  int64_t batch;
  int64_t row;
  int64_t column;
};

struct Product {
  MatmulArgs args;
  product::Sizes sizes = product::sizes_of(args);
  /// Whether four results can be stored at once.
  bool packed_y = are_whole_packs(4, args.y, args.bias);

  int64_t tiles(int rows, int columns) const {
    return sizes.batches * ceil_div(sizes.rows, rows) * ceil_div(sizes.columns, columns);
  }

  /// Blocks that run together share a band of rows, which stays in the second-level cache.
  template <int kRows, int kColumns>
  LASTBIT_DEVICE Tile locate() const {
    constexpr unsigned kBand = 16;
    const auto down = static_cast<unsigned>(ceil_div(sizes.rows, kRows));
    const auto across = static_cast<unsigned>(ceil_div(sizes.columns, kColumns));
    const unsigned index = blockIdx.x % (down * across);
    const unsigned top = index / across / kBand * kBand;
    const unsigned height = min(kBand, down - top);
    const unsigned in_band = index - top * across;
    return {blockIdx.x / (down * across), int64_t{top + in_band % height} * kRows,
            int64_t{in_band / height} * kColumns};
  }

  static LASTBIT_DEVICE int64_t corner(const Tensor& matrices, const Tile& tile) {
    return product::matrix_offset(matrices, tile.batch) + tile.row * product::row_step(matrices) +
           tile.column * matrices.step();
  }

  LASTBIT_DEVICE Operand left(const Tile& tile) const {
    const int64_t size = size_of(args.a.dtype);
    return {
        static_cast<const char*>(args.a.data) + corner(args.a, {tile.batch, tile.row, 0}) * size,
        product::row_step(args.a) * size, args.a.step() * size, sizes.rows - tile.row};
  }

  LASTBIT_DEVICE Operand right(const Tile& tile) const {
    const int64_t size = size_of(args.b.dtype);
    return {
        static_cast<const char*>(args.b.data) + corner(args.b, {tile.batch, 0, tile.column}) * size,
        args.b.step() * size, product::row_step(args.b) * size, sizes.columns - tile.column};
  }
};

/// A tile's sums in shared memory. All the block's threads call `start` and `finish`.
template <int kRows, int kColumns>
struct Sums {
  /// The padding spreads a column over the banks.
  static constexpr int kPitch = kColumns + 8;
  static constexpr size_t kBytes = sizeof(float) * kRows * kPitch;

  float* values;

  LASTBIT_DEVICE float& operator()(int row, int column) const {
    return values[row * kPitch + column];
  }

  LASTBIT_DEVICE void start(const Product& p, const Tile& tile) const {
    const Tensor& from = p.args.accumulator;
    const int64_t corner = Product::corner(from, tile);
    for_each_pack<1>(p, tile, [&](int row, int column) {
      (*this)(row, column) =
          load(from, corner + row * product::row_step(from) + column * from.step());
    });
    __syncthreads();
  }

  LASTBIT_DEVICE void finish(const Product& p, const Tile& tile) const {
    __syncthreads();
    p.packed_y ? store_packs<4>(p, tile) : store_packs<1>(p, tile);
  }

 private:
  template <int N, class Body>
  static LASTBIT_DEVICE void for_each_pack(const Product& p, const Tile& tile, const Body& body) {
    const auto rows = static_cast<int>(least(kRows, p.sizes.rows - tile.row));
    const auto columns = static_cast<int>(least(kColumns, p.sizes.columns - tile.column));
    const auto stride = static_cast<int>(blockDim.x) * N;
    for (auto i = static_cast<int>(threadIdx.x) * N; i < rows * kColumns; i += stride) {
      if (i % kColumns < columns) body(i / kColumns, i % kColumns);
    }
  }

  template <int N>
  LASTBIT_DEVICE void store_packs(const Product& p, const Tile& tile) const {
    const Tensor& y = p.args.y;
    const Tensor& bias = p.args.bias;
    const int64_t corner = Product::corner(y, tile);
    const int64_t row_step = product::row_step(y);
    const int64_t step = N == 1 ? y.step() : 1;
    const bool has_bias = bias.present();
    for_each_pack<N>(p, tile, [&](int row, int column) {
      auto sums = widen(DType::f32, fetch<N>(DType::f32, &(*this)(row, column), 0));
      if (has_bias) {
        const auto added = widen(
            bias.dtype, fetch<N>(bias.dtype, bias.data, (tile.column + column) * bias.step()));
        sums = make_pack<N>([&](int i) { return sums[i] + added[i]; });
      }
      deposit(y.dtype, y.data, corner + row * row_step + column * step, narrow(y.dtype, sums));
    });
  }
};

/// False, with nothing queued, if this card or this build lacks Hopper's tensor cores.
bool launch_on_tensor_cores(Queue& queue, const Product& p);
/// Serves every call, on ordinary cores.
void launch_in_any_order(Queue& queue, const Product& p);

}  // namespace lastbit::detail::gpu
