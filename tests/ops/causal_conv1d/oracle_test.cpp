// The convolution against a float64 oracle, and its gradients against the oracle's differences.

#include <Eigen/Core>
#include <cmath>

#include "ops/causal_conv1d/calls.hpp"

namespace lastbit::test {
namespace {

using Matrix = Eigen::ArrayXXd;

Matrix matrix_of(const Tensor& tensor) {
  Matrix matrix(tensor.shape[0], tensor.shape[1]);
  for (int64_t i = 0; i < matrix.rows(); ++i) {
    for (int64_t j = 0; j < matrix.cols(); ++j) matrix(i, j) = value_at(tensor, {i, j});
  }
  return matrix;
}

/// Tokens and a state's entries are the rows of their matrices.
Tensor as_matrix(const Tensor& tensor) { return tensor.rank == 1 ? tensor.unsqueeze(0) : tensor; }
Tensor tokens_of(const Tensor& tensor) { return tensor.select(0, 0); }
Tensor entries_of(const Tensor& state) { return state.select(0, 0).transpose(0, 1); }

void check_close(const Tensor& got, const Matrix& expected, double relative, double absolute) {
  std::vector<double> values;
  for (int64_t i = 0; i < expected.rows(); ++i) {
    for (int64_t j = 0; j < expected.cols(); ++j) values.push_back(expected(i, j));
  }
  CHECK_OK(closeness_fault(got, values, relative, absolute));
}

/// One sequence, as a sum of shifted copies of its inputs.
struct Oracle {
  Matrix x, weight, bias, residual, state;
  Activation activation;

  explicit Oracle(const CausalConv1dArgs& args)
      : x(matrix_of(tokens_of(args.x))),
        weight(matrix_of(args.weight)),
        bias(matrix_of(as_matrix(args.bias))),
        residual(matrix_of(tokens_of(args.residual))),
        state(matrix_of(entries_of(args.initial_state))),
        activation(args.activation) {}

  Matrix inputs() const {
    Matrix u(state.rows() + x.rows(), x.cols());
    u.topRows(state.rows()) = state;
    u.bottomRows(x.rows()) = x;
    return u;
  }
  Matrix final_state() const { return inputs().bottomRows(state.rows()); }
  Matrix y() const {
    const Matrix u = inputs();
    Matrix z = bias.replicate(x.rows(), 1);
    for (int64_t age = 0; age < weight.rows(); ++age) {
      z += u.middleRows(state.rows() - age, x.rows()).rowwise() *
           weight.row(weight.rows() - 1 - age);
    }
    if (activation == Activation::relu) z = z.max(0);
    if (activation == Activation::silu) z = z / (1 + (-z).exp());
    return z + residual;
  }
};

/// Finite values and every optional input.
CausalConv1dArgs full_call(Source& source, const ConvShape& shape, Activation activation,
                           Order order) {
  const auto values = [&](const Dims& dims) {
    return source.keep(normal(source, shape.dtype, dims));
  };
  return {.x = values({1, shape.tokens, shape.channels}),
          .weight = values({shape.taps, shape.channels}),
          .bias = values({shape.channels}),
          .residual = values({1, shape.tokens, shape.channels}),
          .initial_state = values({1, shape.channels, shape.taps + source.between(0, 2)}),
          .activation = activation,
          .order = order,
          .math = order == Order::bias_first ? Math::cuda_fast : source.math()};
}

template <class Body>
void for_each_variant(const Body& body) {
  for (const Activation activation : kActivations) {
    for (const Order order : kOrders) {
      for (const int64_t taps : {1, 2, 3, 4, 7}) body(activation, order, taps);
    }
  }
}

TEST_CASE("causal_conv1d: it agrees with a float64 oracle") {
  Source source(0, false);
  for_each_variant([&](Activation activation, Order order, int64_t taps) {
    for (const DType dtype : kFloatTypes) {
      const ConvShape shape{1, source.between(1, 70), source.between(1, 40), taps, dtype};
      const CausalConv1dArgs args = full_call(source, shape, activation, order);
      const Oracle oracle(args);
      for (const Setting& setting : backend_settings()) {
        INFO(setting.name, ", ", to_string(call_of(args)));
        Sample result = outputs_of(args, setting);
        check_close(result.output("y"), oracle.y(), rounding_error(dtype), 5e-6);
        check_close(entries_of(result.output("final_state")), oracle.final_state(), 0, 0);
      }
    }
  });
}

TEST_CASE("causal_conv1d_backward: it agrees with finite differences of the oracle") {
  Source source(1, false);
  for_each_variant([&](Activation activation, Order order, int64_t taps) {
    const ConvShape shape{1, source.pick({1, 3, 20, 37}), 3, taps, DType::f32};
    const CausalConv1dArgs forward = full_call(source, shape, activation, order);
    CausalConv1dBackwardArgs args =
        backward_of(forward, source.keep(normal(source, DType::f32, forward.x.dims())));
    args.d_final_state = source.keep(normal(source, DType::f32, args.initial_state.dims()));
    const Matrix dy = matrix_of(tokens_of(args.dy));
    const Matrix d_final_state = matrix_of(entries_of(args.d_final_state));
    Oracle oracle(forward);
    const auto differences = [&](Matrix& input) {
      constexpr double kStep = 1e-6;
      Matrix slopes = input;
      for (int64_t i = 0; i < input.size(); ++i) {
        const double value = input(i);
        const auto loss_at = [&](double moved) {
          input(i) = moved;
          return (oracle.y() * dy).sum() + (oracle.final_state() * d_final_state).sum();
        };
        slopes(i) = (loss_at(value + kStep) - loss_at(value - kStep)) / (2 * kStep);
        input(i) = value;
      }
      return slopes;
    };
    const Matrix expected[] = {differences(oracle.x), differences(oracle.weight),
                               differences(oracle.bias), differences(oracle.residual),
                               differences(oracle.state)};
    for (const Setting& setting : backend_settings()) {
      INFO(setting.name, ", ", to_string(call_of(args)));
      Sample result = outputs_of(args, setting);
      const Tensor got[] = {result.output("dx"), result.output("d_weight"), result.output("d_bias"),
                            result.output("d_residual"),
                            entries_of(result.output("d_initial_state"))};
      for (size_t i = 0; i < std::size(got); ++i) check_close(got[i], expected[i], 1e-5, 1e-5);
    }
  });
}

}  // namespace
}  // namespace lastbit::test
