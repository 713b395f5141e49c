#pragma once

#include <cstdint>
#include <initializer_list>

#include "generator/random.hpp"
#include "lastbit/catalog.hpp"
#include "lastbit/math.hpp"
#include "lastbit/tensor.hpp"

namespace lastbit::test {

inline constexpr DType kFloatTypes[] = {DType::f32, DType::f16, DType::bf16};
static_assert(std::ssize(kFloatTypes) == kUsualFloats.size());
inline constexpr Math kFlavours[] = {Math::cuda_fast, Math::cuda_precise, Math::portable};

class Random {
 public:
  explicit Random(uint64_t seed) : source_(static_cast<int64_t>(seed)) {}

  uint64_t bits() { return source_.next(); }
  /// Both ends are included.
  int64_t between(int64_t low, int64_t high);
  bool chance(double probability);
  double uniform(double low, double high);
  /// Bell-shaped, with mean 0 and deviation 1.
  float normal();
  /// Zeros, subnormals, infinities, NaNs, the dtypes' limits, the places where exp overflows or
  /// underflows, and arbitrary bit patterns.
  float special();

  template <class T>
  T pick(std::initializer_list<T> choices) {
    return choices.begin()[between(0, static_cast<int64_t>(choices.size()) - 1)];
  }
  DType dtype() { return pick({DType::f32, DType::f16, DType::bf16}); }
  DType index_dtype() { return pick({DType::i32, DType::i64}); }
  Math math() {
    return pick({Math::automatic, Math::cuda_fast, Math::cuda_precise, Math::portable});
  }
  GateFunction gate_function() {
    return static_cast<GateFunction>(
        between(0, std::ssize(choices(OptionType::gate_function)) - 1));
  }
  /// From 1 to `most`, often at or next to a multiple of a vector's length; now and then 0.
  int64_t length(int64_t most);

 private:
  cases::Random source_;
};

}  // namespace lastbit::test
