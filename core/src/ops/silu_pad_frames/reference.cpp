#include "ops/silu_pad_frames/common.hpp"

#include <algorithm>
#include <utility>

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {
namespace {

using Args = SiluPadFramesArgs;

void fill_row(const Args& args, int64_t b, int64_t channel, int64_t frame, int64_t row) {
  const int64_t source_row = source_of(args.pad_mode, row - args.padding, args.x.shape[3]);
  for (int64_t column = 0; column < args.y.width(); ++column) {
    if (frame < args.front && args.front_frames.present()) {
      move_bits(args.front_frames, offset_of(args.front_frames, b, channel, frame, row, column),
                args.y, offset_of(args.y, b, channel, frame, row, column));
      continue;
    }
    const int64_t source = source_of(args.pad_mode, column - args.padding, args.x.width());
    float value = 0.0F;
    if (frame >= args.front && source_row >= 0 && source >= 0) {
      value = silu(math_of(args), get(args.x, b * args.frames + frame - args.front, channel, 0,
                                      source_row, source));
    }
    put(value, args.y, b, channel, frame, row, column);
  }
}

}  // namespace

bool unusual::before(Checker& c, const Args& a) {
  for (const auto& [option, length] : {std::pair("batch", a.batch),
                                       {"frames", a.frames},
                                       {"padding", a.padding},
                                       {"front", a.front}}) {
    if (length < 0 || length > INT32_MAX) return c.fail(option, "0 to ", INT32_MAX, length);
  }
  const int64_t side = std::min(a.x.shape[3], a.x.shape[4]);
  if (a.x.rank != 5 || a.padding == 0 || a.pad_mode == PadMode::zeros) return true;
  if (a.pad_mode == PadMode::replicate) {
    return side > 0 || c.fail("x", "frames with an edge to replicate", "empty ones");
  }
  return a.padding < side || c.fail("padding", "less than H and W, so below ", side, a.padding);
}

void reference::run(const Args& args, const Launch& launch) {
  const int64_t channels = args.y.shape[1];
  const int64_t frames = args.y.shape[2];
  const int64_t height = args.y.shape[3];
  for_each_index(launch, args.y.rows(), args.y.width() * kScalarCost, [&](int64_t row) {
    const int64_t plane = row / height;
    fill_row(args, plane / frames / channels, plane / frames % channels, plane % frames,
             row % height);
  });
}

}  // namespace lastbit::detail
