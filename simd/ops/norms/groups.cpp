// group_norm. A thread takes a group: once for its statistics, and again in tiles for its results.

#include <algorithm>

#include "ops/norms/group_norm.hpp"
#include "simd/math/functions.hpp"
#include "simd/ops/sums/totals.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kArea = 2048;

/// Whether a group's elements are evenly spaced. Any other group is copied to a buffer first.
bool is_one_run(const Tensor& x) {
  return x.shape[2] <= 1 || x.shape[3] <= 1 || x.strides[2] == x.shape[3] * x.strides[3];
}

struct Buffers {
  const GroupNormArgs& args;
  Carver<> carver;
  int64_t size = norms::group_size(args);
  StockOrder order = stock_group_norm_order(size);
  Totals totals{Statistic::var, order, 1, carver};
  float* tile = carver.take(kArea);
  std::byte* copied = carver.take<std::byte>(is_one_run(args.x) ? 0 : size, size_of(args.x.dtype));
};

/// With a row for each channel.
Grid group_of(const Tensor& t, int64_t batch, int64_t group) {
  return grid_at(t, t.size() == 0 ? 0 : offset_of(t, batch, group), t.strides[2], t.strides[3]);
}

void transform(const norms::Affine& affine, float* values, int64_t count) {
  const VF centre = splat(affine.centre);
  const VF scale = splat(affine.scale);
  const VF factor = splat(affine.factor);
  const VF addend = splat(affine.addend);
  map(values, values, count, [&](VF v) HWY_ATTR {
    return hn::MulAdd(hn::Mul(hn::Sub(v, centre), scale), factor, addend);
  });
}

void normalise(Buffers& buffers, int64_t batch, int64_t index) {
  const GroupNormArgs& args = buffers.args;
  const int64_t channels = args.x.shape[2];
  const int64_t positions = args.x.shape[3];
  Grid x = group_of(args.x, batch, index);
  if (!is_one_run(args.x)) {
    const Grid dense{buffers.copied, x.dtype, positions};
    copy_grid(x, dense, channels, positions);
    x = dense;
  }
  buffers.totals.run(positions == 1 ? x.transposed() : x, 1, buffers.order.cut(0, buffers.size));
  const norms::Group group(args, batch, index, buffers.totals.of(WelfordRule{}, 0));
  group.store_statistics();
  if (buffers.size == 0) return;

  const Grid y = group_of(args.y, batch, index);
  // Where channels are neighbours in the results, a tile takes many of them.
  const int64_t widest = y.step == 1 ? kArea : 2 * kMaxPairLanes;
  const int64_t pitch = round_up(std::min(positions, widest), pair_lanes());
  for (int64_t channel = 0; channel < channels; channel += kArea / pitch) {
    const int64_t rows = std::min(kArea / pitch, channels - channel);
    for (int64_t position = 0; position < positions; position += pitch) {
      const int64_t columns = std::min(pitch, positions - position);
      load_rows(x.at(channel, position), buffers.tile, pitch, rows, columns);
      for (int64_t row = 0; row < rows; ++row) {
        transform(group.affine(channel + row), buffers.tile + row * pitch,
                  round_up(columns, pair_lanes()));
      }
      store_rows(buffers.tile, pitch, y.at(channel, position), rows, columns);
    }
  }
}

}  // namespace

Scratch scratch(const GroupNormArgs& args) {
  return {.per_worker = Buffers{args, nullptr}.carver.bytes()};
}

void run(const GroupNormArgs& args, const Launch& launch) {
  const int64_t groups = args.x.shape[1];
  const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    Buffers buffers{args, launch.worker_scratch(worker)};
    for (int64_t item = begin; item < end; ++item) normalise(buffers, item / groups, item % groups);
  };
  for_each_range(launch, args.x.shape[0] * groups, 4 * norms::group_size(args) + 256, work);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
