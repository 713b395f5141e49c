// The streaming operations against their textbook formulas in float64, written on whole arrays and
// with none of the library's code. The other tests pin the bits; these show that they are the right
// function's.

#include <Eigen/Core>
#include <numbers>

#include "support/expect.hpp"

namespace lastbit::test {
namespace {

using Table = Eigen::Array<double, Eigen::Dynamic, Eigen::Dynamic, Eigen::RowMajor>;

/// What the approximate instructions add to the rounding errors, for arguments of a few units.
constexpr double kMathError = 2e-6;
/// Half the smallest subnormal of f16, a few times over.
constexpr double kUnderflow = 0x1p-22;

Table table_of(const Tensor& tensor) {
  const std::vector<double> values = values_of(tensor);
  return Eigen::Map<const Table>(values.data(), tensor.rows(), tensor.width());
}

Table sigmoid(const Table& x) { return (1 + (-x).exp()).inverse(); }
Table silu(const Table& x) { return x * sigmoid(x); }

void check(const Call& call, const char* output, const Table& expected, double relative,
           double absolute) {
  for (const Setting& setting : backend_settings()) {
    INFO(setting.name, ": ", to_string(call));
    CHECK_OK(closeness_fault(result_of(call, setting).output(output),
                             {expected.data(), expected.data() + expected.size()}, relative,
                             absolute));
  }
}

/// Tables as a model builds them: both halves hold the same angles.
struct Rotation {
  static constexpr int64_t kTokens = 5;
  static constexpr int64_t kHeads = 3;
  static constexpr int64_t kHalf = 24;
  Array angles;
  Array cos = blank(DType::f32, {2, kTokens, 1, 2 * kHalf});
  Array sin = blank(DType::f32, cos.dims());

  explicit Rotation(Random& random)
      : angles(uniform(random, DType::f32, {2 * kTokens, kHalf}, -3, 3)) {
    for (int64_t i = 0; i < cos.size(); ++i) {
      set_value(cos, i, std::cos(value_at(angles, {i / (2 * kHalf), i % kHalf})));
      set_value(sin, i, std::sin(value_at(angles, {i / (2 * kHalf), i % kHalf})));
    }
  }

  /// Multiplies each pair, as a complex number, by e^(i angle).
  Table apply(Table x) const {
    for (int64_t row = 0; row < x.rows(); ++row) {
      for (int64_t c = 0; c < kHalf; ++c) {
        const auto turned = std::complex(x(row, c), x(row, c + kHalf)) *
                            std::polar(1.0, value_at(angles, {row / kHeads, c}));
        x(row, c) = turned.real();
        x(row, c + kHalf) = turned.imag();
      }
    }
    return x;
  }
};

TEST_CASE("swiglu: float64 oracle of the other gate functions") {
  Random random(1);
  const Array gate = normal(random, DType::f32, {3, 70});
  const Array value = normal(random, DType::f32, gate.dims());
  const Table x = table_of(gate);
  const Table erf = x.unaryExpr([](double v) { return std::erf(v / std::numbers::sqrt2); });
  const Table tanh = (std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x.cube())).tanh();
  const std::pair<GateFunction, Table> functions[] = {
      {GateFunction::sigmoid, sigmoid(x)},
      {GateFunction::gelu, x * (1 + erf) / 2},
      {GateFunction::gelu_tanh, x * (1 + tanh) / 2}};
  for (const auto& [function, gated] : functions) {
    check(described(call_of(SwigluArgs{.gate = gate, .value = value, .gate_function = function})),
          "y", gated * table_of(value), kMathError, kMathError);
  }
}

TEST_CASE("swiglu: float64 oracle") {
  Random random(1);
  for (const DType dtype : kFloatTypes) {
    const Array x = normal(random, dtype, {7, 2 * 45}, 2);
    const Table both = table_of(x);
    for (const Math math : kFlavours) {
      check(described(call_of(SwigluArgs{.x = x, .math = math})), "y",
            silu(both.leftCols(45)) * both.rightCols(45), 2 * rounding_error(dtype) + kMathError,
            dtype == DType::f16 ? kUnderflow : 0);
    }
  }
}

TEST_CASE("residual: float64 oracle") {
  Random random(2);
  for (const DType dtype : kFloatTypes) {
    const Array branch = uniform(random, dtype, {7, 45}, -1, 1);
    const Array scale = uniform(random, DType::f32, {45}, -1, 1);
    const Array skip = normal(random, dtype, {7, 45});
    check(described(call_of(ResidualArgs{branch, scale, skip})), "y",
          table_of(branch) * table_of(scale).replicate(7, 1) + table_of(skip),
          rounding_error(dtype), rounding_error(dtype));
  }
}

TEST_CASE("cast_rope: float64 oracle") {
  Random random(3);
  const Rotation rotation(random);
  for (const DType dtype : kFloatTypes) {
    const Array x = uniform(random, dtype, {2, Rotation::kTokens, Rotation::kHeads, 70}, -1, 1);
    check(described(call_of(CastRopeArgs{x, rotation.cos, rotation.sin})), "y",
          rotation.apply(table_of(x)), rounding_error(DType::bf16),
          3 * rounding_error(DType::bf16));
  }
}

TEST_CASE("rms_rope: float64 oracle") {
  Random random(4);
  const Rotation rotation(random);
  for (const DType dtype : kFloatTypes) {
    const Dims shape = {2, Rotation::kTokens, Rotation::kHeads, 70};
    const Array q = uniform(random, dtype, shape, -9, 9);
    const Array k = uniform(random, dtype, shape, -0.1, 0.1);
    const Call call = call_of(RmsRopeArgs{q, k, rotation.cos, rotation.sin, 0.01});
    for (const auto& [name, tensor] : {std::pair("q", q), std::pair("k", k)}) {
      Table x = table_of(tensor);
      for (auto row : x.rowwise()) row /= std::sqrt(row.square().mean() + 0.01);
      check(call, name, rotation.apply(x), rounding_error(dtype),
            2 * rounding_error(dtype) + kMathError);
    }
  }
}

/// `padding` more rows on each side, mirrored about the edge rows.
Table reflect_rows(const Table& x, int64_t padding) {
  Table padded(x.rows() + 2 * padding, x.cols());
  padded.middleRows(padding, x.rows()) = x;
  padded.topRows(padding) = x.middleRows(1, padding).colwise().reverse();
  padded.bottomRows(padding) = x.middleRows(x.rows() - 1 - padding, padding).colwise().reverse();
  return padded;
}

TEST_CASE("silu_pad_frames: float64 oracle") {
  Random random(5);
  for (const DType dtype : kFloatTypes) {
    const Array x = normal(random, dtype, {2 * 3, 4, 1, 5, 19}, 2);
    Table y = Table::Zero(2 * 4 * (1 + 3) * 9, 23);
    for (int64_t image = 0; image < 6; ++image) {
      for (int64_t channel = 0; channel < 4; ++channel) {
        const Table plane = silu(table_of(x.select(0, image).select(0, channel)));
        y.middleRows(((image / 3 * 4 + channel) * 4 + 1 + image % 3) * 9, 9) =
            reflect_rows(reflect_rows(plane, 2).transpose(), 2).transpose();
      }
    }
    for (const Math math : kFlavours) {
      check(described(call_of(SiluPadFramesArgs{x, {}, 2, 3, 2, 1, math})), "y", y,
            rounding_error(dtype) + kMathError, dtype == DType::f16 ? kUnderflow : 0);
    }
  }
}

TEST_CASE("gdn_gating: float64 oracle") {
  Random random(6);
  for (const DType dtype : kFloatTypes) {
    const Array a = normal(random, dtype, {9, 21}, 15);
    const Array b = normal(random, dtype, {9, 21}, 2);
    const Array a_log = uniform(random, DType::f32, {21}, -1, 1);
    const Array dt_bias = normal(random, dtype, {21});
    const Table x = table_of(a) + table_of(dt_bias).replicate(9, 1);
    const Table g = -table_of(a_log).replicate(9, 1).exp() * (0.7 * x).exp().log1p() / 0.7;
    for (const Math math : kFlavours) {
      const Call call =
          described(call_of(GdnGatingArgs{a, b, a_log, dt_bias, {}, {}, 0.7, 20, math}));
      check(call, "g", g, kMathError, 4e-7);
      check(call, "beta_out", sigmoid(table_of(b)), rounding_error(dtype) + kMathError, 0);
    }
  }
}

}  // namespace
}  // namespace lastbit::test
