#pragma once

// Vector types, and loads and stores that widen to float32 and round back.
//
// A *pair* is `pair_lanes()` consecutive elements, and the two float vectors that hold them. For
// bf16 those are the even and the odd elements, which costs no shuffle; otherwise the two halves.

#include <algorithm>
#include <cstdint>

#include "dtype_dispatch.hpp"
#include "simd/target.hpp"
#include "simd/tuning.hpp"

namespace lastbit::detail::simd {

inline constexpr int64_t kMaxLanes = 16;
/// A multiple of every target's `pair_lanes()`.
inline constexpr int64_t kMaxPairLanes = 2 * kMaxLanes;

}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {

namespace hn = hwy::HWY_NAMESPACE;

using DF = hn::CappedTag<float, kMaxLanes>;
inline constexpr DF df;
inline constexpr hn::RebindToSigned<DF> di;
inline constexpr hn::RebindToUnsigned<DF> du;
inline constexpr hn::Repartition<uint16_t, DF> du16;  // A pair's elements in 16 bits.
inline constexpr hn::Repartition<int16_t, DF> di16;
inline constexpr hn::Rebind<uint16_t, DF> dhalf;  // A vector's worth of them.
inline constexpr hn::Rebind<hwy::float16_t, DF> df16;
using VF = hn::Vec<DF>;
using VI = hn::Vec<hn::RebindToSigned<DF>>;
using VU = hn::Vec<hn::RebindToUnsigned<DF>>;
using VU16 = hn::Vec<hn::Repartition<uint16_t, DF>>;
using VHalf = hn::Vec<hn::Rebind<uint16_t, DF>>;

HWY_INLINE int64_t lanes() { return static_cast<int64_t>(hn::Lanes(df)); }
HWY_INLINE int64_t pair_lanes() { return 2 * lanes(); }

/// Calls a lambda of the form []<DType kType>() with one of the usual floats.
template <class Body>
HWY_INLINE decltype(auto) with_dtype(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::f32:
      return body.template operator()<DType::f32>();
    case DType::f16:
      return body.template operator()<DType::f16>();
    case DType::bf16:
      return body.template operator()<DType::bf16>();
    case DType::i32:
    case DType::i64:
    case DType::u8:
    case DType::boolean:
    case DType::e4m3:
    case DType::e5m2:
      break;
  }
  refused_dtype();
}

/// The same for a dtype that the caller has found among `k16BitFloats`.
template <class Body>
HWY_INLINE decltype(auto) with_16_bit_dtype(DType dtype, const Body& body) {
  if (!k16BitFloats.has(dtype)) refused_dtype();
  return dtype == DType::f16 ? body.template operator()<DType::f16>()
                             : body.template operator()<DType::bf16>();
}

/// Calls body(first) for pieces of `size` that cover `count`; the last may overlap its neighbour.
template <class Body>
HWY_INLINE void cover(int64_t count, int64_t size, const Body& body) {
  for (int64_t first = 0; first < count; first += size) body(std::min(first, count - size));
}

HWY_INLINE VF splat(float value) { return hn::Set(df, value); }
HWY_INLINE VF splat_bits(uint32_t bits) { return hn::BitCast(df, hn::Set(du, bits)); }
HWY_INLINE VI bits_of(VF v) { return hn::BitCast(di, v); }
HWY_INLINE VF as_float(VI bits) { return hn::BitCast(df, bits); }

/// Rounds towards zero; the result must fit.
HWY_INLINE VI truncated(VF v) {
#if HWY_TARGET == HWY_RVV
  // qemu 7.2, which Debian 12 has, aborts at the instruction that truncates.
  const VI nearest = hn::NearestInt(v);
  const auto beyond = hn::RebindMask(di, hn::Gt(hn::Abs(hn::ConvertTo(df, nearest)), hn::Abs(v)));
  return hn::MaskedSubOr(nearest, beyond, nearest,
                         hn::Or(hn::BroadcastSignBit(nearest), hn::Set(di, 1)));
#else
  return hn::ConvertInRangeTo(di, v);
#endif
}

/// Gives every NaN the bits that the GPU stores.
HWY_INLINE VF canonical(VF v) { return hn::IfThenElse(hn::IsNaN(v), splat_bits(kNan32), v); }

/// The same for a pair in 16 bits.
template <DType kType>
HWY_INLINE VU16 canonical(VU16 values) {
  static_assert(k16BitFloats.has(kType));
  const VU16 nan = hn::Set(du16, 0x7FFF);
  const auto size = hn::BitCast(di16, hn::And(values, nan));
  const auto beyond = hn::Gt(size, hn::Set(di16, kType == DType::f16 ? 0x7C00 : 0x7F80));
  return hn::IfThenElse(hn::RebindMask(du16, beyond), nan, values);
}

HWY_INLINE VU plus_half_bf16(VF v) { return hn::Add(hn::BitCast(du, v), hn::Set(du, 0x8000)); }
/// After `plus_half_bf16` a low half of zero marks a tie; its mask clears the result's last bit.
HWY_INLINE VU16 ties_to_even_mask(VU16 low_halves) {
  return hn::SaturatedAdd(low_halves, hn::Set(du16, 0xFFFE));
}

/// The bits of the nearest bf16, widened. A NaN's low half must be zero, as it is in any result of
/// 16-bit operands; otherwise use `tame_nan` first.
HWY_INLINE VU rounded_bf16_bits(VF v) {
  const VU raised = plus_half_bf16(v);
  return hn::And(raised,
                 hn::ShiftLeft<16>(hn::BitCast(du, ties_to_even_mask(hn::BitCast(du16, raised)))));
}
/// Replaces a NaN by one that rounds to the canonical bf16 NaN.
HWY_INLINE VF tame_nan(VF v) { return hn::IfThenElse(hn::IsNaN(v), splat_bits(0x7FFF0000), v); }

template <class D>
HWY_INLINE hn::Vec<D> widen_f16(D d, hn::Vec<hn::Rebind<uint16_t, D>> bits) {
  const auto wide = hn::PromoteTo(d, hn::BitCast(hn::Rebind<hwy::float16_t, D>(), bits));
#if HWY_TARGET == HWY_RVV && !defined(__riscv_zvfhmin)
  // Highway's emulation takes the exponent of infinities and NaNs for an ordinary one.
  return hn::IfThenElse(hn::Lt(hn::Abs(wide), hn::Set(d, 0x1p16F)), wide,
                        hn::Or(wide, hn::Set(d, infinity())));
#else
  return wide;
#endif
}
HWY_INLINE VF widen_f16(VHalf bits) { return widen_f16(df, bits); }
HWY_INLINE VHalf narrow_f16(VF v) { return hn::BitCast(dhalf, hn::DemoteTo(df16, v)); }

/// Rounds to the dtype and widens again. `kTame` promises what `rounded_bf16_bits` needs.
template <DType kType, bool kTame = false>
HWY_INLINE VF round_to(VF v) {
  static_assert(kType == DType::f32 || k16BitFloats.has(kType));
  if constexpr (kType == DType::f16) return widen_f16(narrow_f16(v));
  if constexpr (kType == DType::bf16) {
    return hn::BitCast(df, rounded_bf16_bits(kTame ? v : tame_nan(v)));
  }
  return v;
}

template <DType kType>
HWY_INLINE VF widen(VHalf bits) {
  static_assert(k16BitFloats.has(kType));
  if constexpr (kType == DType::f16) return widen_f16(bits);
  return hn::BitCast(df, hn::ShiftLeft<16>(hn::PromoteTo(du, bits)));
}

/// `kNoNan`, here and below, promises that no lane is NaN.
template <DType kType, bool kNoNan = false>
HWY_INLINE VHalf narrow(VF v) {
  static_assert(k16BitFloats.has(kType));
  if constexpr (kType == DType::f16) return narrow_f16(kNoNan ? v : canonical(v));
  return hn::TruncateTo(dhalf, hn::ShiftRight<16>(rounded_bf16_bits(kNoNan ? v : tame_nan(v))));
}

/// One vector of consecutive elements, in order.
template <DType kType>
HWY_INLINE VF load(const Raw<kType>* from) {
  if constexpr (kType == DType::f32) {
    return hn::LoadU(df, from);
  } else {
    return widen<kType>(hn::LoadU(dhalf, from));
  }
}

template <DType kType, bool kNoNan = false>
HWY_INLINE void store(VF v, Raw<kType>* to) {
  if constexpr (kType == DType::f32) {
    hn::StoreU(kNoNan ? v : canonical(v), df, to);
  } else {
    hn::StoreU(narrow<kType, kNoNan>(v), dhalf, to);
  }
}

/// At most `count` elements; the other lanes are +0. No memory beyond them is touched.
template <DType kType>
HWY_INLINE VF load_n(const Raw<kType>* from, int64_t count) {
  if constexpr (kType == DType::f32) {
    return hn::LoadN(df, from, static_cast<size_t>(count));
  } else {
    return widen<kType>(hn::LoadN(dhalf, from, static_cast<size_t>(count)));
  }
}

template <DType kType>
HWY_INLINE void store_n(VF v, Raw<kType>* to, int64_t count) {
  if constexpr (kType == DType::f32) {
    hn::StoreN(canonical(v), df, to, static_cast<size_t>(count));
  } else {
    hn::StoreN(narrow<kType>(v), dhalf, to, static_cast<size_t>(count));
  }
}

template <DType kType>
HWY_INLINE void unpack(VU16 packed, VF& a, VF& b) {
  static_assert(k16BitFloats.has(kType));
  if constexpr (kType == DType::f16) {
    a = widen_f16(hn::LowerHalf(dhalf, packed));
    b = widen_f16(hn::UpperHalf(dhalf, packed));
  } else {
    a = hn::BitCast(df, hn::ShiftLeft<16>(hn::BitCast(du, packed)));
    b = hn::BitCast(df, hn::And(hn::BitCast(du, packed), hn::Set(du, 0xFFFF0000)));
  }
}

/// The top halves of the lanes of `even` and `odd`, interleaved.
HWY_INLINE VU16 top_halves(VU even, VU odd) {
  return hn::OddEven(hn::BitCast(du16, odd), hn::BitCast(du16, hn::ShiftRight<16>(even)));
}

HWY_INLINE bool any_nan(VF a, VF b) { return !hn::AllFalse(df, hn::IsEitherNaN(a, b)); }

template <DType kType, bool kNoNan = false>
HWY_INLINE VU16 pack(VF a, VF b) {
  static_assert(k16BitFloats.has(kType));
  if (!kNoNan && HWY_UNLIKELY(any_nan(a, b))) {
    a = tame_nan(a);
    b = tame_nan(b);
    if constexpr (kType == DType::f16) {
      a = canonical(a);
      b = canonical(b);
    }
  }
  if constexpr (kType == DType::f16) return hn::Combine(du16, narrow_f16(b), narrow_f16(a));
  const VU even = plus_half_bf16(a);
  const VU odd = plus_half_bf16(b);
  const VU16 low_halves =
      hn::OddEven(hn::BitCast(du16, hn::ShiftLeft<16>(odd)), hn::BitCast(du16, even));
  return hn::And(top_halves(even, odd), ties_to_even_mask(low_halves));
}

/// In the lane order of `kOrder`'s pairs. Only float32 can take another's order.
template <DType kType, DType kOrder = kType>
HWY_INLINE void load_pair(const Raw<kType>* from, VF& a, VF& b) {
  static_assert(kType == kOrder || kType == DType::f32);
  if constexpr (kType == DType::bf16) {
    unpack<kType>(hn::LoadU(du16, from), a, b);
  } else if constexpr (kOrder == DType::bf16) {
    hn::LoadInterleaved2(df, from, a, b);
  } else {
    a = load<kType>(from);
    b = load<kType>(from + lanes());
  }
}

/// The level of the cache that a line is fetched into, as __builtin_prefetch counts it.
enum class Cache : uint8_t { second = 2, first = 3 };

/// Asks for a line, which need not be inside a tensor: a prefetch cannot fault.
template <Cache kInto = Cache::first>
HWY_INLINE void prefetch(uintptr_t address) {
  // NOLINTNEXTLINE(performance-no-int-to-ptr): pointer arithmetic may not leave the tensor.
  __builtin_prefetch(reinterpret_cast<const void*>(address), 0, static_cast<int>(kInto));
}
template <Cache kInto = Cache::first>
HWY_INLINE void prefetch(const void* position, int64_t ahead = kPrefetchBytes) {
  prefetch<kInto>(reinterpret_cast<uintptr_t>(position) + static_cast<uintptr_t>(ahead));
}

/// `prefetch` for every line of a pair.
template <class T>
HWY_INLINE void prefetch_pair(const T* position, int64_t ahead = kPrefetchBytes) {
  prefetch(position, ahead);
  if (pair_lanes() * int64_t{sizeof(T)} > kCacheLine) prefetch(position, ahead + kCacheLine);
}

/// Two consecutive vectors in the lane order of `kType`'s pairs.
template <DType kType>
HWY_INLINE void pair_of(VF low, VF high, VF& a, VF& b) {
  a = kType == DType::bf16 ? hn::ConcatEven(df, high, low) : low;
  b = kType == DType::bf16 ? hn::ConcatOdd(df, high, low) : high;
}

/// `count` is a multiple of lanes().
HWY_INLINE void fill_zeros(float* to, int64_t count) {
  for (int64_t i = 0; i < count; i += lanes()) hn::StoreU(hn::Zero(df), df, to + i);
}

/// `stream` writes past the caches: `to` must then be aligned to the vector, and the thread must
/// call hwy::FlushStream() before it ends its range.
template <class D>
HWY_INLINE void write(hn::Vec<D> v, D d, hn::TFromD<D>* to, bool stream) {
  if (stream) {
    // A streaming store waits for its page's translation, and every later store waits with it.
    if (HWY_UNLIKELY(reinterpret_cast<uintptr_t>(to) % kPageBytes == 0))
      prefetch(to, 2 * kPageBytes);
    hn::Stream(v, d, to);
  } else {
    hn::StoreU(v, d, to);
  }
}

template <DType kType, bool kNoNan = false>
HWY_INLINE void store_pair(VF a, VF b, Raw<kType>* to, bool stream = false) {
  if constexpr (kType == DType::f32) {
    if (!kNoNan && HWY_UNLIKELY(any_nan(a, b))) {
      a = canonical(a);
      b = canonical(b);
    }
    write(a, df, to, stream);
    write(b, df, to + lanes(), stream);
  } else {
    write(pack<kType, kNoNan>(a, b), du16, to, stream);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
