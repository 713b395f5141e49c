#pragma once

#include <cstdint>

// MSVC names the processor differently, so it would take the last branch below and keep no mode.
#if !defined(__GNUC__) && !defined(__clang__)
#error "lastbit: expected GCC or Clang, since the floating-point mode is set with their assembly"
#endif

namespace lastbit::detail {

/// Holds the calling thread in IEEE's default mode (round to nearest, subnormals kept, no traps)
/// and restores the caller's afterwards. Hosts switch on flush-to-zero, and pool threads keep the
/// mode that they were created with. With `kTowardZero` results are truncated instead.
template <bool kTowardZero>
class BasicFloatMode {
 public:
  BasicFloatMode() : saved_(read()) {
    if (differs()) write((saved_ & ~kControlBits) | kWantedBits);
  }
  ~BasicFloatMode() {
    if (differs()) write(saved_);
  }
  BasicFloatMode(const BasicFloatMode&) = delete;
  BasicFloatMode& operator=(const BasicFloatMode&) = delete;

  static bool is_current() { return (read() & kControlBits) == kWantedBits; }

 private:
#if defined(__x86_64__) || defined(__SSE2_MATH__)
  using Word = uint32_t;
  static constexpr Word kControlBits = 0xFFC0;
  static constexpr Word kWantedBits = kTowardZero ? 0x7F80 : 0x1F80;
  static Word read() {
    Word word = 0;
    asm volatile("stmxcsr %0" : "=m"(word) : : "memory");
    return word;
  }
  static void write(Word word) { asm volatile("ldmxcsr %0" : : "m"(word) : "memory"); }
#elif defined(__aarch64__)
  using Word = uint64_t;
  static constexpr Word kControlBits = 0x05C89F07;  // AHP, FZ, RMode, FZ16, traps, NEP, AH, FIZ.
  static constexpr Word kWantedBits = kTowardZero ? 0x00C00000 : 0;
  static Word read() {
    Word word = 0;
    asm volatile("mrs %0, fpcr" : "=r"(word) : : "memory");
    return word;
  }
  static void write(Word word) { asm volatile("msr fpcr, %0" : : "r"(word) : "memory"); }
#elif defined(__arm__) && defined(__ARM_FP)
  using Word = uint32_t;
  static constexpr Word kControlBits = 0x05C09F00;  // AHP, FZ, RMode, traps.
  static constexpr Word kWantedBits = kTowardZero ? 0x00C00000 : 0;
  static Word read() {
    Word word = 0;
    asm volatile("vmrs %0, fpscr" : "=r"(word) : : "memory");
    return word;
  }
  static void write(Word word) { asm volatile("vmsr fpscr, %0" : : "r"(word) : "memory"); }
#elif defined(__riscv_flen)
  using Word = uintptr_t;
  static constexpr Word kControlBits = 7;
  static constexpr Word kWantedBits = kTowardZero ? 1 : 0;
  static Word read() {
    Word word = 0;
    asm volatile("frrm %0" : "=r"(word) : : "memory");
    return word;
  }
  static void write(Word word) { asm volatile("fsrm %0" : : "r"(word) : "memory"); }
#else
  // Software floating point has no modes. On another processor the caller must keep the default.
  using Word = uint32_t;
  static constexpr Word kControlBits = 0;
  static constexpr Word kWantedBits = 0;
  static_assert(!kTowardZero);
  static Word read() { return 0; }
  static void write(Word /*word*/) {}
#endif

  bool differs() const { return (saved_ & kControlBits) != kWantedBits; }

  Word saved_;
};

using FloatMode = BasicFloatMode<false>;
using TruncatingMode = BasicFloatMode<true>;

}  // namespace lastbit::detail
