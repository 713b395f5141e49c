#pragma once

// Every operation has a generator of random valid calls. Its sweep runs them through
// `agreement_fault`, and the generic tests (bad views, forks, huge strides) draw on it too.

#include <vector>

#include "support/expect.hpp"

namespace lastbit::test {

/// A generator's random numbers and tensors. The tensors live as long as it does.
class Source : public Random {
 public:
  Source(uint64_t seed, bool large);

  /// A small call has up to a few thousand elements. A large one has a real model's widths or
  /// crosses the kernels' tiles, and should take the scalar reference at most about 50 ms.
  const bool large;

  /// Normal values. Some calls get special values in all such tensors, few or many.
  Tensor values(DType dtype, const Dims& shape, float deviation = 1);
  /// Of any rank from `least_rank`, with a last axis, for operations that work row by row.
  Dims rows_shape(int least_rank);
  Tensor keep(const Array& array);

 private:
  double special_share_;
  std::vector<Array> kept_;
};

/// Returns a call whose outputs are described, with null data, or absent, or views of inputs.
using Generator = Call (*)(Source&);

/// Null if the operation has none.
Generator find_generator(const Operation& operation);
bool register_generator(const char* operation, Generator generator);
/// The environment variable LASTBIT_SWEEP_SCALE multiplies the counts: 10 for a long run, say.
void sweep(Generator generator, int small_calls, int large_calls);

}  // namespace lastbit::test

/// Registers the generator and defines the test case "NAME: sweep".
#define LASTBIT_SWEEP(name, generator, small_calls, large_calls)                              \
  [[maybe_unused]] const bool name##_has_generator =                                          \
      ::lastbit::test::register_generator(#name, generator);                                  \
  TEST_CASE(#name ": sweep") { ::lastbit::test::sweep(generator, small_calls, large_calls); } \
  static_assert(true)
