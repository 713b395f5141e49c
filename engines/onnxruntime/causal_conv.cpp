// CausalConvWithState.

#include <vector>

#include "lastbit/causal_conv1d.hpp"
#include "operators.hpp"

namespace lastbit::onnxruntime {
namespace {

constexpr std::string_view kServed[] = {"activation", "channels_last", "dilation"};
constexpr FixedAttribute kFixed[] = {{"ndim", 1},
                                     {"state_channels_last", -1},
                                     {"state_window", 0},
                                     {"state_length", 0},
                                     {"input_channels", 0},
                                     {"input_channel_offset", 0},
                                     {"state_update_capacity", 0}};

/// The times `first`, `first + step` and so on of a [batch, time, channels]. An absent one stays
/// so.
Tensor every(const Tensor& tensor, int64_t first, int64_t step) {
  if (!tensor.present()) return tensor;
  Tensor view = tensor.slice(1, std::min(first, tensor.shape[1]), tensor.shape[1]);
  view.shape[1] = view.shape[1] == 0 ? 0 : (view.shape[1] - 1) / step + 1;
  if (view.shape[1] > 1) view.strides[1] *= step;
  return view;
}

class CausalConv {
 public:
  explicit CausalConv(const Attributes& attributes) : dilation_(attributes.count("dilation", 1)) {
    const int64_t channels_last = attributes.integer("channels_last").value_or(0);
    if (channels_last != 0 && channels_last != 1) {
      refuse("channels_last", "0 or 1", std::to_string(channels_last));
    }
    channels_last_ = channels_last == 1;
    const std::string activation = attributes.text("activation").value_or("none");
    if (activation == "silu" || activation == "swish") {
      activation_ = Activation::silu;
    } else if (activation != "none") {
      refuse("activation", "silu, swish or none", activation);
    }
  }

  void operator()(Run& run) const {
    const Tensor input = run.input(0);
    const Tensor weight = run.input(1);
    const Tensor bias = run.input(2);
    Tensor past = run.input(3);
    if (!channels_last_ || input.rank < 3) {
      require_rank("input", input, 3,
                   channels_last_ ? "[batch, length, channels...]" : "[batch, channels, length]");
    }
    require_rank("weight", weight, 3, "[channels, 1, width]");
    const int64_t channels = by_time(input).width();
    const int64_t width = weight.width();
    if (width < 1) refuse("weight", "a width of at least 1", spelled(weight.dims()));
    require_shape("weight", weight, {channels, 1, width});
    require_shape("bias", bias, {channels});
    Dims state_shape = input.dims();
    if (__builtin_mul_overflow(width - 1, dilation_, &state_shape.values[channels_last_ ? 1 : 2])) {
      refuse("dilation", "a history whose length fits in 64 bits", std::to_string(dilation_));
    }
    require_shape("past_state", past, state_shape);
    if (run.output(2, {0}).present()) refuse("state_update", "no name, as it needs CUDA", "one");

    const Tensor x = by_time(input);
    const Tensor y = by_time(run.output(0, input.dims()));
    const Tensor present = run.output(1, state_shape);
    // Times that are `step` apart form an undilated convolution of their own. Its part of the
    // state moves with the length, so it could overwrite another's in a state that is shared.
    const int64_t step = width == 1 || channels == 0 || x.shape[0] == 0 ? 1 : dilation_;
    std::vector<std::byte> copy;
    if (step > 1 && past.data == present.data) {
      const auto* const bytes = static_cast<const std::byte*>(past.data);
      copy.assign(bytes, bytes + past.size() * size_of(past.dtype));
      past.data = copy.data();
    }
    const Context context = run.context();
    for (int64_t phase = 0; phase < step; ++phase) {
      const int64_t later_phase = (phase + step - x.shape[1] % step) % step;
      const CausalConv1dArgs args{
          .x = every(x, phase, step),
          .weight = weight.select(1, 0).transpose(0, 1),
          .bias = bias,
          .initial_state =
              past.present() ? every(by_time(past), phase, step).transpose(1, 2) : past,
          .y = every(y, phase, step),
          .final_state = every(by_time(present), later_phase, step).transpose(1, 2),
          .activation = activation_,
      };
      require(causal_conv1d(args, context));
    }
  }

 private:
  /// An input, an output or a state as [batch, time, channels].
  Tensor by_time(const Tensor& tensor) const {
    if (!channels_last_) return tensor.transpose(1, 2);
    int64_t channels = 1;
    for (int axis = 2; axis < tensor.rank; ++axis) channels *= tensor.shape[axis];
    return reshaped(tensor, {tensor.shape[0], tensor.shape[1], channels});
  }

  int64_t dilation_;
  bool channels_last_ = false;
  Activation activation_ = Activation::identity;
};

}  // namespace

const Operator kCausalConv = {"CausalConvWithState",  4, 2, false, kServed, kFixed,
                              make_kernel<CausalConv>};

}  // namespace lastbit::onnxruntime
