#include "simd/math/logistic/table.hpp"

#include <atomic>
#include <cstring>

#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kTableSize = 65536;

template <DType kType>
void tabulate_sigmoid(Math math, uint32_t* table) {
  HWY_ALIGN float piece[kMathPiece];
  for (int64_t first = 0; first < kTableSize; first += kMathPiece) {
    for (int64_t i = 0; i < kMathPiece; i += lanes()) {
      hn::Store(widen<kType>(hn::Iota(dhalf, static_cast<uint16_t>(first + i))), df, piece + i);
    }
    sigmoid(math, piece, piece, kMathPiece);
    std::memcpy(table + first, piece, sizeof piece);
  }
}

}  // namespace

const uint32_t* sigmoid_table(DType dtype, Math math) {
  if constexpr (kWithHeap) {
    enum class State : uint8_t { empty, filling, full };
    alignas(kCacheLine) static uint32_t tables[2][3][kTableSize];
    static std::atomic<State> states[2][3];
    if (!k16BitFloats.has(dtype)) return nullptr;
    const int format = dtype == DType::f16 ? 0 : 1;
    const int flavour = math == Math::cuda_fast ? 0 : (math == Math::cuda_precise ? 1 : 2);
    std::atomic<State>& state = states[format][flavour];
    State found = state.load();
    if (found == State::empty && state.compare_exchange_strong(found, State::filling)) {
      with_16_bit_dtype(dtype, [&]<DType kType>() HWY_ATTR {
        tabulate_sigmoid<kType>(math, tables[format][flavour]);
      });
      state.store(found = State::full);
    }
    if (found == State::full) return tables[format][flavour];
  }
  return nullptr;
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
