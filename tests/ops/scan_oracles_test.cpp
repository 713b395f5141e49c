// Both scans against float64 oracles in their quadratic form, which has no recurrence at all.

#include <Eigen/Core>
#include <cmath>
#include <numbers>

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

using Matrix = Eigen::MatrixXd;

template <class Element>
Matrix tabulate(int64_t rows, int64_t columns, const Element& element) {
  Matrix matrix(rows, columns);
  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t j = 0; j < columns; ++j) matrix(i, j) = element(i, j);
  }
  return matrix;
}

Matrix matrix_of(const Tensor& tensor) {
  return tabulate(tensor.shape[0], tensor.shape[1], [&](int64_t i, int64_t j) {
    return value_at(tensor, {i, j});
  });
}

/// [T, width] of a [1, T, heads, width] tensor.
Matrix head_of(const Tensor& tensor, int64_t head) {
  return matrix_of(tensor.select(0, 0).select(1, head));
}

Matrix product(const Matrix& left, const Matrix& right) { return left.lazyProduct(right); }
Matrix transposed(const Matrix& matrix) { return matrix.transpose(); }

/// decay(t, s) is what is left at token t of what came in at token s; s = -1 is the initial state.
class Decay {
 public:
  explicit Decay(const Tensor& logarithms) {
    for (const double step : values_of(logarithms)) sums_.push_back(sums_.back() + step);
  }
  double operator()(int64_t t, int64_t s) const {
    return s > t ? 0 : std::exp(sums_[t + 1] - sums_[s + 1]);
  }

 private:
  std::vector<double> sums_ = {0};
};

void check_close(const Matrix& got, const Matrix& expected, double tolerance) {
  CHECK((got - expected).cwiseAbs().maxCoeff<Eigen::PropagateNaN>() <=
        tolerance * expected.cwiseAbs().maxCoeff());
}

struct HeadResult {
  Matrix y;
  Matrix state;
};

Matrix rotated(const Mamba3SisoArgs& a, const Tensor& x, const Tensor& bias, int64_t head) {
  const int64_t group = head * x.shape[2] / a.V.shape[2];
  Matrix rows = tabulate(x.shape[1], x.width(), [&](int64_t t, int64_t n) {
    return value_at(x, {0, t, group, n}) + value_at(bias, {head, n});
  });
  for (int64_t i = 0; i < a.Angles.width(); ++i) {
    double theta = value_at(a.initial_state.angle, {0, head, i});
    for (int64_t t = 0; t < rows.rows(); ++t) {
      const double angle = value_at(a.Angles, {0, t, head, i});
      const double turn = a.angles == AngleMode::raw ? angle : std::tanh(angle) * std::numbers::pi;
      theta += turn * value_at(a.DT, {0, head, t});
      const double even = rows(t, 2 * i);
      const double odd = rows(t, 2 * i + 1);
      rows(t, 2 * i) = even * std::cos(theta) - odd * std::sin(theta);
      rows(t, 2 * i + 1) = even * std::sin(theta) + odd * std::cos(theta);
    }
  }
  return rows;
}

/// y = (mask * Q K^T) V, where the mask holds the decay and the trapezoid's two weights.
HeadResult mamba_oracle(const Mamba3SisoArgs& a, int64_t head) {
  const int64_t tokens = a.V.shape[1];
  const Mamba3State& in = a.initial_state;
  const Decay decay(a.ADT.select(0, 0).select(0, head));
  const auto share = [&](int64_t t, double sign) {
    if (t == tokens) return 0.0;
    return value_at(a.DT, {0, head, t}) / (1 + std::exp(sign * value_at(a.Trap, {0, head, t})));
  };
  const auto gamma = [&](int64_t t) { return share(t, -1); };
  const auto back = [&](int64_t t) { return share(t, 1); };
  const Matrix q = rotated(a, a.Q, a.Q_bias, head);
  const Matrix k = rotated(a, a.K, a.K_bias, head);
  const Matrix v = head_of(a.V, head);
  const double opening = back(0) + (in.gamma.present() ? value_at(in.gamma, {0, head}) : 0);
  const Matrix start = tabulate(v.cols(), k.cols(), [&](int64_t p, int64_t n) {
    return value_at(in.ssm, {0, head, p, n}) +
           opening * value_at(in.v, {0, head, p}) * value_at(in.k, {0, head, n});
  });

  const Matrix scores = product(q, transposed(k));
  const Matrix masked = tabulate(tokens, tokens, [&](int64_t t, int64_t s) {
    return scores(t, s) * decay(t, s) * (gamma(s) + (s < t ? back(s + 1) : 0));
  });
  const Matrix mixed = product(masked, v);
  const Matrix carried = product(q, transposed(start));
  const Matrix y = tabulate(tokens, v.cols(), [&](int64_t t, int64_t p) {
    const double skip = a.D.present() ? value_at(a.D, {head}) : 0;
    const double sum = mixed(t, p) + decay(t, -1) * carried(t, p) + skip * v(t, p);
    if (!a.Z.present()) return sum;
    const double z = value_at(a.Z, {0, t, head, p});
    return sum * z / (1 + std::exp(-z));
  });
  const Matrix weighted = tabulate(v.cols(), tokens, [&](int64_t p, int64_t s) {
    return v(s, p) * decay(tokens - 1, s) * (gamma(s) + back(s + 1));
  });
  return {y, decay(tokens - 1, -1) * start + product(weighted, k)};
}

/// The corrections U solve a triangular system; then y = (decay * Q K^T) U.
HeadResult delta_oracle(const GatedDeltaRuleArgs& a, int64_t head) {
  const int64_t tokens = a.v.shape[1];
  const Decay decay(a.g.select(0, 0).select(1, head));
  const auto rows_of = [&](const Tensor& x, double scale) {
    const Matrix rows = head_of(x, head * x.shape[2] / a.v.shape[2]);
    return tabulate(tokens, x.width(), [&](int64_t t, int64_t i) {
      return scale * rows(t, i) / (a.l2norm ? std::sqrt(rows.row(t).squaredNorm() + 1e-6) : 1);
    });
  };
  const Matrix q = rows_of(a.q, a.scale.value_or(1 / std::sqrt(a.k.width())));
  const Matrix k = rows_of(a.k, 1);
  const Matrix v = head_of(a.v, head);
  const Matrix start = matrix_of(a.initial_state.select(0, 0).select(0, head));
  const auto beta = [&](int64_t t) { return value_at(a.beta, {0, t, head}); };

  const Matrix overlaps = product(k, transposed(k));
  const Matrix system = tabulate(
      tokens, tokens, [&](int64_t t, int64_t s) { return beta(t) * decay(t, s) * overlaps(t, s); });
  const Matrix recalled = product(k, start);
  Matrix u = tabulate(tokens, v.cols(), [&](int64_t t, int64_t j) {
    return beta(t) * (v(t, j) - decay(t, -1) * recalled(t, j));
  });
  for (int64_t j = 0; j < u.cols(); ++j) {
    system.triangularView<Eigen::UnitLower>().solveInPlace(u.col(j));
  }
  const Matrix scores = product(q, transposed(k));
  const Matrix masked =
      tabulate(tokens, tokens, [&](int64_t t, int64_t s) { return scores(t, s) * decay(t, s); });
  const Matrix decayed_q =
      tabulate(tokens, q.cols(), [&](int64_t t, int64_t i) { return q(t, i) * decay(t, -1); });
  const Matrix decayed_k = tabulate(
      k.cols(), tokens, [&](int64_t i, int64_t s) { return k(s, i) * decay(tokens - 1, s); });
  return {product(masked, u) + product(decayed_q, start),
          decay(tokens - 1, -1) * start + product(decayed_k, u)};
}

TEST_CASE("mamba3_siso: agrees with the quadratic form in float64") {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Source source(seed, false);
    const DType dtype = kFloatTypes[seed % 3];
    Mamba3SisoArgs args = mamba_inputs(source, {1, 70, 2, 4, 36, 20, dtype});
    args.initial_state = mamba_state(source, args, 1, kStateForms[1 + seed % 2]);
    args.final_state = mamba_state(source, args, 1, StateForm::four_part);
    args = with_y(source, args);
    const double tolerance = 2e-6 + 5 * rounding_error(dtype);
    for (const Setting& setting : backend_settings()) {
      INFO("seed ", seed, ", ", setting.name);
      Sample result = result_of(call_of(args), setting);
      for (int64_t head = 0; head < 4; ++head) {
        const HeadResult expected = mamba_oracle(args, head);
        check_close(head_of(result.output("y"), head), expected.y, tolerance);
        check_close(matrix_of(result.output("ssm_state").select(0, 0).select(0, head)),
                    expected.state, tolerance);
      }
    }
  }
}

TEST_CASE("gated_delta_rule: agrees with the quadratic form in float64") {
  for (uint64_t seed = 0; seed < 12; ++seed) {
    Source source(seed, false);
    const DType dtype = kFloatTypes[seed % 3];
    GatedDeltaRuleArgs args = delta_inputs(source, {1, 70, 2, 4, 36, 20, dtype});
    args.initial_state = delta_state(source, args, 1, seed % 2 == 0);
    for (const Setting& setting : backend_settings()) {
      INFO("seed ", seed, ", ", setting.name);
      Sample result = result_of(described(call_of(args)), setting);
      for (int64_t head = 0; head < 4; ++head) {
        const HeadResult expected = delta_oracle(args, head);
        check_close(head_of(result.output("y"), head), expected.y, 1e-6 + rounding_error(dtype));
        check_close(matrix_of(result.output("final_state").select(0, 0).select(0, head)),
                    expected.state, 1e-6);
      }
    }
  }
}

/// S <- (I - beta k k^T) Diag(exp(gk)) S + beta k v^T, as Kimi's paper writes it.
TEST_CASE("gated_delta_rule: with gk it agrees with the product of matrices in float64") {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Source source(seed, false);
    GatedDeltaRuleArgs args = delta_inputs(source, {1, 70, 1, 1, 36, 20, DType::f32}, true);
    args.initial_state = delta_state(source, args, 1, seed % 2 == 0);
    const auto unit = [&](const Matrix& rows) {
      return tabulate(rows.rows(), rows.cols(), [&](int64_t t, int64_t i) {
        return rows(t, i) / (args.l2norm ? std::sqrt(rows.row(t).squaredNorm() + 1e-6) : 1);
      });
    };
    const Matrix q = args.scale.value_or(1.0 / 6) * unit(head_of(args.q, 0));
    const Matrix k = unit(head_of(args.k, 0));
    Matrix state = matrix_of(args.initial_state.select(0, 0).select(0, 0));
    Matrix y = head_of(args.v, 0);
    for (int64_t t = 0; t < y.rows(); ++t) {
      const double beta = value_at(args.beta, t);
      const Matrix transition = tabulate(k.cols(), k.cols(), [&](int64_t i, int64_t j) {
        return ((i == j ? 1 : 0) - beta * k(t, i) * k(t, j)) *
               std::exp(value_at(args.gk, {0, t, 0, j}));
      });
      state = product(transition, state) + tabulate(k.cols(), y.cols(), [&](int64_t i, int64_t j) {
                return beta * k(t, i) * y(t, j);
              });
      y.row(t) = product(q, state).row(t);
    }
    Sample result = result_of(described(call_of(args)));
    check_close(head_of(result.output("y"), 0), y, 2e-6);
    check_close(matrix_of(result.output("final_state").select(0, 0).select(0, 0)), state, 2e-6);
  }
}

}  // namespace
}  // namespace lastbit::test
