#include <algorithm>

#include "support/exhaustive.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

Call generate(Source& source) {
  SiluPadFramesArgs args{.batch = source.length(2),
                         .frames = source.length(3),
                         .front = source.between(0, 2),
                         .math = source.math()};
  int64_t height = source.length(6);
  int64_t width = source.length(70);
  if (source.large) {
    width = source.pick({16, 104, 128, 480, 832, 4099});
    height = source.between(2, 12300 / width);
  }
  const int64_t most_padding = std::max<int64_t>(0, std::min({height, width, int64_t{21}}) - 1);
  args.padding = std::min(most_padding, source.pick<int64_t>({0, 1, 1, 2, 3, most_padding}));
  args.pad_mode =
      source.pick({PadMode::reflect, PadMode::reflect, PadMode::zeros, PadMode::replicate});
  if (args.pad_mode != PadMode::reflect && height * width > 0)
    args.padding += source.pick({0, 0, 5});
  const Dims shape = {args.batch * args.frames, source.length(3), 1, height, width};
  args.x = source.values(source.dtype(), shape, 4);
  // Channels last, as video models often keep it.
  if (source.chance(0.1)) args.x = source.keep(copy_of(args.x.transpose(1, 4))).transpose(1, 4);
  if (source.chance(0.3)) {
    args.front_frames =
        source.values(args.x.dtype, {args.batch, args.x.shape[1], args.front,
                                     height + 2 * args.padding, width + 2 * args.padding});
  }
  return described(call_of(args));
}
LASTBIT_SWEEP(silu_pad_frames, generate, 300, 12);

Call one_plane(const Tensor& plane, Math math) {
  return described(call_of(SiluPadFramesArgs{
      .x = plane.unsqueeze(0).unsqueeze(0).unsqueeze(0), .batch = 1, .frames = 1, .math = math}));
}

TEST_CASE("silu_pad_frames: every 16-bit input in each flavour") {
  for (const DType dtype : kHalfTypes) {
    for (const Math math : kFlavours) {
      CHECK_OK(every_pattern_fault(dtype, [&](const Tensor& x) { return one_plane(x, math); }));
    }
  }
}

TEST_CASE("silu_pad_frames: the default flavour is cuda_precise for f16 only") {
  Random random(1);
  for (const Array& x : {every_pattern(DType::f16), normal(random, DType::f32, {9, 99})}) {
    const Math math = x.dtype == DType::f16 ? Math::cuda_precise : Math::cuda_fast;
    CHECK_OK(golden_fault(one_plane(x, Math::automatic), "y",
                          result_of(one_plane(x, math)).output("y")));
  }
}

TEST_CASE("silu_pad_frames: reflection does not repeat the edge, and the front frames are +0") {
  // In bf16, SiLU leaves values this large as they are.
  const Array x = array_of(DType::bf16, {1, 1, 1, 2, 3}, {11, 12, 13, 21, 22, 23});
  std::vector<double> y(20, 0.0);
  for (int repeat = 0; repeat < 2; ++repeat)
    y.insert(y.end(), {22, 21, 22, 23, 22, 12, 11, 12, 13, 12});
  const SiluPadFramesArgs args{.x = x, .batch = 1, .frames = 1, .padding = 1, .front = 1};
  CHECK_OK(golden_fault(described(call_of(args)), "y", array_of(DType::bf16, {1, 1, 2, 4, 5}, y)));
}

TEST_CASE("silu_pad_frames: zeros and copies of the edge") {
  const Array x = array_of(DType::bf16, {1, 1, 1, 1, 2}, {11, 12});
  const auto check = [&](PadMode mode, const std::vector<double>& y) {
    const SiluPadFramesArgs args{.x = x, .batch = 1, .frames = 1, .padding = 1, .pad_mode = mode};
    CHECK_OK(
        golden_fault(described(call_of(args)), "y", array_of(DType::bf16, {1, 1, 1, 3, 4}, y)));
  };
  check(PadMode::zeros, {0, 0, 0, 0, 0, 11, 12, 0, 0, 0, 0, 0});
  check(PadMode::replicate, {11, 11, 12, 12, 11, 11, 12, 12, 11, 11, 12, 12});
}

TEST_CASE("silu_pad_frames: cached frames go to the front as they are") {
  const Array x = array_of(DType::bf16, {2, 1, 1, 1, 1}, {40, 50});
  for (const double first : {20, -1}) {
    const Array cache = array_of(DType::bf16, {1, 1, 2, 1, 1}, {first, 30});
    const SiluPadFramesArgs args{
        .x = x, .batch = 1, .frames = 2, .front = 2, .front_frames = cache};
    CHECK_OK(golden_fault(described(call_of(args)), "y",
                          array_of(DType::bf16, {1, 1, 4, 1, 1}, {first, 30, 40, 50})));
  }
}

TEST_CASE("silu_pad_frames: bad input") {
  using Args = SiluPadFramesArgs;
  const Array x = full(DType::f32, {6, 2, 1, 3, 4}, 1);
  const Array y = blank(DType::f32, {2, 2, 4, 5, 6});
  CHECK_OK(silu_pad_frames({x, y, 2, 3, 1, 1}));
  CHECK_REFUSED((Args{x, y, 2, 3, 3, 1}),
                {"padding: expected less than H and W, so below 3, got 3"});
  CHECK_REFUSED((Args{x.transpose(3, 4), y, 2, 3, 3, 1}), {"padding", "below 3, got 3"});
  CHECK_REFUSED((Args{x, y, 2, 3, -1, 1}), {"padding: expected 0 to", "got -1"});
  CHECK_REFUSED((Args{x, y, 2, 3, 1, -1}), {"front: expected 0 to", "got -1"});
  CHECK_REFUSED((Args{x, y, -2, -3, 1, 1}), {"batch: expected 0 to", "got -2"});
  CHECK_REFUSED((Args{x, y, 2, INT64_MAX, 1, 1}), {"frames: expected 0 to"});
  CHECK_REFUSED((Args{x, y, 2, 3, 1, INT64_MAX}), {"front: expected 0 to"});
  CHECK_REFUSED((Args{x, y, 2, 2, 1, 2}),
                {"x: expected shape", "= [4, 2, 1, 3, 4], got [6, 2, 1, 3, 4]"});
  CHECK_REFUSED((Args{x.transpose(1, 2), y, 2, 3, 1, 1}),
                {"x: expected shape", "got [6, 1, 2, 3, 4]"});
  CHECK_REFUSED((Args{x.select(2, 0), y, 2, 3, 1, 1}), {"x: expected shape", "got [6, 2, 3, 4]"});
  CHECK_REFUSED((Args{x, y, 2, 3, 1, 0}),
                {"y: expected shape [2, 2, 3, 5, 6], got [2, 2, 4, 5, 6]"});
}

}  // namespace
}  // namespace lastbit::test
