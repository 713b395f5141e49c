#include "ops/silu_pad_frames.hpp"

#include <algorithm>

#include "element.hpp"
#include "operation.hpp"

namespace lastbit {
namespace detail {
namespace {

using Args = SiluPadFramesArgs;
constexpr TensorField kTensors[] = {
    {LASTBIT_FIELD(x), Role::input},
    {LASTBIT_FIELD(y), Role::output},
};
constexpr OptionField kOptions[] = {
    {LASTBIT_FIELD(batch), OptionType::integer, Presence::required},
    {LASTBIT_FIELD(frames), OptionType::integer, Presence::required},
    {LASTBIT_FIELD(padding), OptionType::integer, Presence::required},
    {LASTBIT_FIELD(front), OptionType::integer, Presence::required},
    {LASTBIT_FIELD(math), OptionType::math},
};

bool is_count(Checker& c, const char* name, int64_t value) {
  return (value >= 0 && value <= INT32_MAX) || c.fail(name, "0 to ", INT32_MAX, value);
}

bool check(Checker& c, const Args& a) {
  const char* const layout = "[batch * frames, C, 1, H, W]";
  if (!is_count(c, "batch", a.batch) || !is_count(c, "frames", a.frames) ||
      !is_count(c, "padding", a.padding) || !is_count(c, "front", a.front) ||
      !c.rank(a.x, 5, layout)) {
    return false;
  }
  const int64_t channels = a.x.shape[1];
  const int64_t height = a.x.shape[3];
  const int64_t width = a.x.shape[4];
  if (!c.shape(a.x, {a.batch * a.frames, channels, 1, height, width}, layout)) return false;
  if (a.padding > 0 && a.padding >= std::min(height, width)) {
    return c.fail("padding", "less than H and W, so below ", std::min(height, width), a.padding);
  }
  return c.output(
      a.y, a.x.dtype,
      {a.batch, channels, a.front + a.frames, height + 2 * a.padding, width + 2 * a.padding});
}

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

}  // namespace detail

LASTBIT_DEFINE_OPERATION(silu_pad_frames);

}  // namespace lastbit
