// CausalConvWithState.

#include "lastbit/causal_conv1d.hpp"
#include "node.hpp"

namespace lastbit::onnxruntime {
namespace {

class CausalConv final : public Kernel {
 public:
  explicit CausalConv(const Attributes& attributes) {
    attributes.require_default("ndim", 1);
    attributes.require_default("dilation", 1);
    attributes.require_default("state_channels_last", -1);
    for (const char* name : {"state_window", "state_length", "state_update_capacity",
                             "input_channels", "input_channel_offset"}) {
      attributes.require_default(name, 0);
    }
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

  void compute(Run& run) const override {
    const Tensor input = run.input(0);
    const Tensor weight = run.input(1);
    const Tensor bias = run.input(2);
    const Tensor past = run.input(3);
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
    state_shape.values[channels_last_ ? 1 : 2] = width - 1;
    require_shape("past_state", past, state_shape);

    const CausalConv1dArgs args{
        .x = by_time(input),
        .weight = weight.select(1, 0).transpose(0, 1),
        .bias = bias,
        .initial_state = past.present() ? by_time(past).transpose(1, 2) : past,
        .y = by_time(run.output(0, input.dims())),
        .final_state = by_time(run.output(1, state_shape)).transpose(1, 2),
        .activation = activation_,
    };
    require(causal_conv1d(args, run.context()));
  }

 private:
  /// An input, an output or a state as [batch, time, channels].
  Tensor by_time(const Tensor& tensor) const {
    if (!channels_last_) return tensor.transpose(1, 2);
    int64_t channels = 1;
    for (int axis = 2; axis < tensor.rank; ++axis) channels *= tensor.shape[axis];
    return reshaped(tensor, {tensor.shape[0], tensor.shape[1], channels});
  }

  bool channels_last_ = false;
  Activation activation_ = Activation::identity;
};

}  // namespace

std::unique_ptr<Kernel> make_causal_conv(const Attributes& attributes) {
  return std::make_unique<CausalConv>(attributes);
}

}  // namespace lastbit::onnxruntime
