#include "ops/silu_pad_frames/common.hpp"

#include <algorithm>

#include "backends.hpp"
#include "checker.hpp"
#include "element.hpp"

namespace lastbit::detail {
namespace {

using Args = SiluPadFramesArgs;

void fill_row(const Args& args, int64_t b, int64_t channel, int64_t frame, int64_t row) {
  const int64_t source_row = reflect(row - args.padding, args.x.shape[3]);
  for (int64_t column = 0; column < args.y.width(); ++column) {
    float value = 0.0F;
    if (frame >= args.front) {
      value = silu(math_of(args), get(args.x, b * args.frames + frame - args.front, channel, 0,
                                      source_row, reflect(column - args.padding, args.x.width())));
    }
    put(value, args.y, b, channel, frame, row, column);
  }
}

}  // namespace

bool unusual::before(Checker& c, const Args& a) {
  const int64_t side = std::min(a.x.shape[3], a.x.shape[4]);
  return a.x.rank != 5 || a.padding == 0 || a.padding < side ||
         c.fail("padding", "less than H and W, so below ", side, a.padding);
}

Scratch reference::scratch(const Args& /*args*/) { return {}; }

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
