#include "diagnosis/model.hpp"
#include "element.hpp"
#include "ops/silu_pad_frames/common.hpp"

namespace lastbit::cases {

Model silu_pad_frames_model(const Subject& subject) {
  const auto& args = subject.call.at<SiluPadFramesArgs>();
  const Array& x = subject.input("x");
  return pointwise(subject, x.dtype(), detail::math_of(args), [&](Arithmetic& a, int64_t i) {
    const auto [b, channel, frame, row, column, unused] =
        unravel(subject.actual.view.dims(), i).values;
    const Array* const cached = subject.find("front_frames");
    if (frame < args.front) {
      return cached == nullptr
                 ? 0.0
                 : cached->value(detail::offset_of(cached->view, b, channel, frame, row, column));
    }
    const int64_t from_row = detail::source_of(args.pad_mode, row - args.padding, x.view.shape[3]);
    const int64_t from = detail::source_of(args.pad_mode, column - args.padding, x.view.shape[4]);
    if (from_row < 0 || from < 0) return 0.0;
    return a.silu(a.load(x, detail::offset_of(x.view, b * args.frames + frame - args.front, channel,
                                              0, from_row, from)));
  });
}

}  // namespace lastbit::cases
