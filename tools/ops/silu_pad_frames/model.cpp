#include "diagnosis/model.hpp"
#include "ops/silu_pad_frames/common.hpp"

namespace lastbit::cases {

Model silu_pad_frames_model(const Subject& subject) {
  const auto& args = subject.call.at<SiluPadFramesArgs>();
  const Array& x = subject.input("x");
  return pointwise(subject, x.dtype(), detail::math_of(args), [&](Arithmetic& a, int64_t i) {
    const auto [b, channel, frame, row, column, unused] =
        unravel(subject.actual.view.dims(), i).values;
    if (frame < args.front) return 0.0;
    const Tensor& view = x.view;
    return a.silu(a.load(
        x, (b * args.frames + frame - args.front) * view.strides[0] + channel * view.strides[1] +
               detail::reflect(row - args.padding, view.shape[3]) * view.strides[3] +
               detail::reflect(column - args.padding, view.shape[4])));
  });
}

}  // namespace lastbit::cases
