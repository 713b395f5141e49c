#include "cases/compare.hpp"

#include <algorithm>
#include <utility>

#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

constexpr size_t kZeroSignBin = 8;
constexpr size_t kNonFiniteBin = 9;
constexpr int64_t kFewestForBias = 128;

/// How many values of the type lie between two, and how many more the first lies from zero.
std::pair<double, double> distances(const Encoding& encoding, uint64_t first, uint64_t second) {
  if (!encoding.is_float()) {
    const double x = encoding.value(first);
    const double y = encoding.value(second);
    return {std::max(std::abs(x - y), 1.0), std::abs(x) - std::abs(y)};
  }
  const uint64_t sign = uint64_t{1} << (8 * size_of(encoding.dtype) - 1);
  const uint64_t x = first & (sign - 1);
  const uint64_t y = second & (sign - 1);
  const auto outward = static_cast<double>(static_cast<int64_t>(x - y));
  return {((first ^ second) & sign) != 0 ? static_cast<double>(x + y) : std::abs(outward), outward};
}

size_t bin_of(double ulp) {
  constexpr double kUpperEdges[] = {0, 1, 2, 4, 8, 16, 256};
  if (std::isinf(ulp)) return kNonFiniteBin;
  if (ulp == 0) return kZeroSignBin;
  return static_cast<size_t>(std::lower_bound(std::begin(kUpperEdges), std::end(kUpperEdges), ulp) -
                             std::begin(kUpperEdges));
}

/// Running sums over the pairs that differ.
struct Sums {
  bool rank_by_ulp;
  double worst_rank = -1;
  double farthest = -1;
  double sum = 0;
  double magnitude_sum = 0;
  double magnitude_ulp_sum = 0;

  void add(Difference& difference, Comparison& result) {
    const double actual = result.encoding.value(difference.actual_bits);
    const double reference = result.encoding.value(difference.reference_bits);
    double rank = difference.ulp = INFINITY;
    double error = INFINITY;
    if (std::isfinite(actual) && std::isfinite(reference)) {
      const auto [ulp, outward] =
          distances(result.encoding, difference.actual_bits, difference.reference_bits);
      difference.ulp = ulp;
      error = std::abs(actual - reference);
      rank = rank_by_ulp ? difference.ulp : error;
      result.max_abs_error = std::max(result.max_abs_error, error);
      result.squared_error += error * error;
      sum += actual - reference;
      magnitude_sum += std::abs(actual) - std::abs(reference);
      magnitude_ulp_sum += outward;
    }
    ++result.histogram[bin_of(difference.ulp)];
    if (result.differing++ == 0) result.first = difference;
    if (error > farthest) {
      farthest = error;
      result.farthest_at = difference.position;
    }
    if (rank > worst_rank) {
      worst_rank = rank;
      result.worst = difference;
    }
  }
};

/// Of the finite values under test.
struct Magnitudes {
  int64_t count = 0;
  double largest = 0;
  double sum = 0;
};

/// Calls `body(begin, end)` on runs of elements, and releases each run's pages after it.
template <class Body>
void stream(const Array& first, const Array& second, const Body& body) {
  const auto width = static_cast<size_t>(size_of(first.dtype()));
  for (size_t offset = 0; offset < first.bytes.size(); offset += kStreamingChunkBytes) {
    const Bytes parts[] = {first.bytes.part(offset, kStreamingChunkBytes),
                           second.bytes.part(offset, kStreamingChunkBytes)};
    body(static_cast<int64_t>(offset / width),
         static_cast<int64_t>((offset + parts[0].size()) / width), parts[0].view == parts[1].view);
    for (const Bytes& part : parts) part.release_pages();
  }
}

Magnitudes measure(const Array& actual, const Array& reference) {
  Magnitudes found;
  const Encoding encoding = actual.encoding();
  stream(actual, reference, [&](int64_t begin, int64_t end, bool /*identical*/) {
    for (int64_t i = begin; i < end; ++i) {
      const double magnitude = std::abs(encoding.value(actual.bits(i)));
      if (!std::isfinite(magnitude) || !std::isfinite(encoding.value(reference.bits(i)))) continue;
      ++found.count;
      found.largest = std::max(found.largest, magnitude);
      found.sum += magnitude;
    }
  });
  return found;
}

std::string inexact_failure(const Comparison& result, double tolerance, double magnitude_error,
                            const Magnitudes& magnitudes) {
  if (result.histogram[kNonFiniteBin] > 0) return "the non-finite values differ";
  if (result.max_abs_error > tolerance * magnitudes.largest) {
    return concat("the largest difference, ", result.max_abs_error, ", is past ",
                  tolerance * magnitudes.largest, ", the tolerance of ", tolerance, " x ",
                  magnitudes.largest);
  }
  if (size_of(result.encoding.dtype) < 4 && result.count >= kFewestForBias &&
      std::abs(magnitude_error) > tolerance / 8 * magnitudes.sum) {
    return concat("biased ",
                  magnitude_error < 0 ? "towards zero, as truncation is" : "away from zero",
                  ": the magnitudes are off by ", magnitude_error / magnitudes.sum,
                  " of their sum, past the limit of ", tolerance / 8);
  }
  return {};
}

}  // namespace

double default_tolerance(DType dtype) {
  switch (dtype) {
    case DType::f32:
      return 2e-6;
    case DType::f16:
      return 0x1p-10;
    case DType::bf16:
      return 0x1p-7;
    case DType::e4m3:
      return 0x1p-3;
    case DType::e5m2:
      return 0x1p-2;
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
      break;
  }
  return 0;
}

bool Comparison::passed_loosely() const {
  return passed() && differing > 0 && tolerance > default_tolerance(encoding.dtype);
}

Comparison compare(const Array& actual, const Array& reference, const Rule& rule,
                   const std::function<void(const Difference&)>& visit) {
  if (actual.encoding() != reference.encoding() || !same_shape(actual.view, reference.view)) {
    fail("expected ", reference.encoding().name(), " ", reference.view.dims(), ", got ",
         actual.encoding().name(), " ", actual.view.dims());
  }
  Comparison result;
  result.encoding = actual.encoding();
  result.shape = actual.view.dims();
  result.count = actual.size();
  const bool is_inexact = rule.inexact && result.encoding.is_float();
  if (is_inexact) result.tolerance = rule.tolerance;
  Sums errors{!is_inexact};
  stream(actual, reference, [&](int64_t begin, int64_t end, bool identical) {
    for (int64_t i = begin; !identical && i < end; ++i) {
      Difference difference{i, actual.bits(i), reference.bits(i)};
      if (result.encoding.same(difference.actual_bits, difference.reference_bits)) continue;
      errors.add(difference, result);
      if (visit) visit(difference);
    }
  });
  result.histogram[0] = result.count - result.differing;
  if (result.differing == 0) return result;

  const Magnitudes magnitudes = measure(actual, reference);
  const auto pairs = static_cast<double>(std::max<int64_t>(magnitudes.count, 1));
  result.largest_magnitude = magnitudes.largest;
  result.mean_signed_error = errors.sum / pairs;
  result.mean_magnitude_ulp = errors.magnitude_ulp_sum / pairs;
  result.failure = result.tolerance ? inexact_failure(result, *result.tolerance,
                                                      errors.magnitude_sum, magnitudes)
                                    : "the bits differ";
  return result;
}

}  // namespace lastbit::cases
