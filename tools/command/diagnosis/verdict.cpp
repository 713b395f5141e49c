#include "diagnosis/verdict.hpp"

#include <algorithm>
#include <cmath>
#include <vector>

#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

/// Short rows are taken together, and long ones in parts.
int64_t run_length(int64_t width) {
  constexpr int64_t kFewest = 32;
  constexpr int64_t kMost = 4096;
  return std::min((kFewest + width - 1) / width * width, kMost);
}

/// The upper quartile of the magnitudes that are neither zero nor infinite, which outliers leave.
double typical_magnitude(const Array& array, int64_t begin, int64_t end) {
  std::vector<double> sizes;
  for (int64_t i = begin; i < end; ++i) {
    const double size = std::abs(array.encoding().value(array.bits(i)));
    if (size > 0 && std::isfinite(size)) sizes.push_back(size);
  }
  if (sizes.empty()) return 0;
  const auto quartile = sizes.begin() + (std::ssize(sizes) - 1) * 3 / 4;
  std::nth_element(sizes.begin(), quartile, sizes.end());
  return *quartile;
}

/// The deviation between two right kernels, as a share of the terms' size. Without 16-bit
/// intermediates it is 32 steps of the accumulator, which is what sums of 16,000 terms leave.
double relative_deviation(const Encoding& encoding, std::optional<DType> intermediates) {
  if (intermediates) return step_at({*intermediates}, 1) / 2;
  return 32 * std::min(step_at(encoding, 1), step_at({DType::f32}, 1));
}

}  // namespace

std::string Verdict::failure(const Dims& shape) const {
  if (!tightest.passed()) {
    const std::string place =
        concat(unravel(shape, tightest.position), " is ", significant(tightest.actual, 7), " for ",
               has_formula ? "the exact " : "the reference's ", significant(tightest.exact, 7));
    if (std::isinf(tightest.error)) return "the non-finite values differ: " + place;
    return concat(place, ": its error, ", tightest.error, ", is past its limit, ", tightest.limit);
  }
  if (std::abs(bias) > most_bias) {
    return concat("biased ", bias < 0 ? "towards zero, as truncation is" : "away from zero",
                  ": the mean error, ", std::abs(bias), " deviations, is past its limit, ",
                  most_bias);
  }
  if (misrounded > most_misrounded) {
    return concat(misrounded, " of ", sampled, " values are not ",
                  has_formula ? "correctly rounded" : "the reference's",
                  ", where a right kernel has at most ", most_misrounded);
  }
  if (spread > most_spread) {
    return concat("less accurate than a right kernel: the errors' mean size, ", spread,
                  " deviations, is past its limit, ", most_spread);
  }
  return {};
}

double step_at(const Encoding& encoding, double magnitude) {
  const int exponent = std::max(std::ilogb(magnitude), encoding.least_exponent());
  return std::ldexp(1.0, exponent - encoding.fraction_bits());
}

double outward_error(double value, double right, double deviation, double step) {
  return std::copysign(1.0, right) * (value - right) / std::hypot(deviation, step / std::sqrt(12.));
}

Verdict judge_by_neighbours(const Array& actual, const Array& reference,
                            std::optional<DType> intermediates) {
  const Encoding encoding = actual.encoding();
  const double share = relative_deviation(encoding, intermediates);
  // The row is a rough measure, and chunked scans stray further from it than sums do.
  const double deviations = 2 * kDeviations;
  const int64_t width = actual.view.width();
  const int64_t run = run_length(width);
  const int64_t size = actual.size();
  Verdict verdict{.has_formula = false};
  double expected = 0;
  double runs = 0;
  for (int64_t begin = 0, end = 0; begin < size; begin = end, ++runs) {
    end = std::min({begin + run, width > run ? (begin / width + 1) * width : size, size});
    const double typical = typical_magnitude(reference, begin, end);
    for (int64_t i = begin; i < end; ++i) {
      const double given = encoding.value(actual.bits(i));
      const double right = encoding.value(reference.bits(i));
      if (!std::isfinite(given) || !std::isfinite(right)) {
        if (!encoding.same(actual.bits(i), reference.bits(i))) {
          verdict.consider({i, given, right, INFINITY, 0});
        }
        continue;
      }
      const double step = step_at(encoding, std::abs(right));
      const double deviation = share * std::hypot(right, typical);
      verdict.consider({i, given, right, std::abs(given - right), step + deviations * deviation});
      // Any kernel may misround the small values, so they would only hide a mistake.
      if (size_of(encoding.dtype) > 2 || 4 * std::abs(right) < typical) continue;
      ++verdict.sampled;
      verdict.misrounded += given != right ? 1 : 0;
      verdict.bias += outward_error(given, right, deviation, step);
      expected -= std::expm1(-kRoundingMargin * deviation / step);
    }
  }
  verdict.most_misrounded = std::llround(expected + 5 * std::sqrt(expected)) + 2;
  const auto count = static_cast<double>(std::max<int64_t>(verdict.sampled, 1));
  verdict.bias /= count;
  // A row may share one error, and among few values a single ULP moves the mean.
  verdict.most_bias = kLeastBiasLimit + 3 / std::sqrt(runs) + 7 / count;
  return verdict;
}

}  // namespace lastbit::cases
