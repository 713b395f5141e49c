#pragma once

// Checks. Each `..._fault` function returns an empty string or says what is wrong, and its macro
// reports that at the caller's line.

#include <doctest/doctest.h>

#include <bit>
#include <initializer_list>
#include <string>
#include <vector>

#include "support/sample.hpp"
#include "support/settings.hpp"
#include "support/skip.hpp"

namespace lastbit::test {

/// The same dtype, shape and bits, NaNs included.
std::string bits_fault(const Tensor& got, const Tensor& expected);
/// The same for every output of two calls.
std::string outputs_fault(const Call& got, const Call& expected);
/// |got - expected| <= absolute + relative * |expected| everywhere: for float64 oracles only.
std::string closeness_fault(const Tensor& got, const std::vector<double>& expected, double relative,
                            double absolute);
/// Runs the call in place on each backend. It must fail with `code` and a message that holds all
/// the `words`, and leave its outputs, which lie in Arrays, as they were.
std::string refusal_fault(const Call& call, std::initializer_list<const char*> words,
                          Code code = Code::invalid_argument);
/// Runs copies of the call under each setting, in random layouts and in place. They must give the
/// reference's bits and write nothing else. Outputs may have null data.
std::string agreement_fault(const Call& call, Random& random,
                            const std::vector<Setting>& settings = all_settings());

/// Runs copies of the call on each backend. The output must have these bits.
std::string golden_fault(const Call& call, const char* output, const Tensor& expected);

/// Runs a copy of the call, whose outputs may have null data, and throws if it fails.
Sample result_of(const Call& call, const Setting& setting = reference_setting());
/// The call with all its outputs described; throws if that fails.
Call described(Call call);

/// The NaN that operations store.
inline const double kStoredNan = std::bit_cast<float>(uint32_t{0x7FFFFFFF});

/// Half a unit in the last place of 1.
constexpr double rounding_error(DType dtype) { return 0.5 / (1 << info_of(dtype).fraction_bits); }

/// Records one doctest assertion, and returns whether it passed.
bool report(const std::string& fault, const char* file, int line);
bool report(const Status& status, const char* file, int line);

}  // namespace lastbit::test

/// Takes a fault or a Status.
#define CHECK_OK(...) ::lastbit::test::report((__VA_ARGS__), __FILE__, __LINE__)
#define CHECK_BITS(got, expected) CHECK_OK(::lastbit::test::bits_fault(got, expected))
/// CHECK_REFUSED(args, {"y: expected", "got [4, 9]"}[, Code::invalid_dtype]).
#define CHECK_REFUSED(args, ...) \
  CHECK_OK(::lastbit::test::refusal_fault(::lastbit::test::call_of(args), __VA_ARGS__))
