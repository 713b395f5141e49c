#include "simd/memory/copy.hpp"

#include <algorithm>
#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kTile = 256;

template <class T>
void move_strided(const Run& from, const Run& to, int64_t count) {
  const auto* source = static_cast<const std::byte*>(from.data);
  auto* target = static_cast<std::byte*>(to.data);
  const int64_t source_step = from.step * int64_t{sizeof(T)};
  const int64_t target_step = to.step * int64_t{sizeof(T)};
  if (from.step == 0 && to.step == 1) {
    const hn::Repartition<T, DF> d;
    const auto size = static_cast<int64_t>(hn::Lanes(d));
    T value;
    std::memcpy(&value, source, sizeof(T));
    if (count >= size) {
      return cover(count, size, [&](int64_t i) HWY_ATTR {
        hn::StoreU(hn::Set(d, value), d, static_cast<T*>(to.data) + i);
      });
    }
    hn::StoreN(hn::Set(d, value), d, static_cast<T*>(to.data), static_cast<size_t>(count));
    return;
  }
  HWY_UNROLL(4)
  for (int64_t i = 0; i < count; ++i)
    std::memcpy(target + i * target_step, source + i * source_step, sizeof(T));
}

void move_bits(const Run& from, const Run& to, int64_t count) {
  if (from.step == 1 && to.step == 1) {
    std::memmove(to.data, from.data, static_cast<size_t>(count * size_of(from.dtype)));
  } else {
    // Not `with_dtype`: called for both 16-bit dtypes, the short loop would no longer be inlined.
    static_assert(is_every_dtype({DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64,
                                  DType::u8, DType::boolean, DType::e4m3, DType::e5m2}));
    if (size_of(from.dtype) == 1) return move_strided<uint8_t>(from, to, count);
    from.dtype == DType::f32 ? move_strided<uint32_t>(from, to, count)
                             : move_strided<uint16_t>(from, to, count);
  }
}

template <DType kFrom, DType kTo>
void convert_dense(const Raw<kFrom>* from, Raw<kTo>* to, int64_t count) {
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) store<kTo>(load<kFrom>(from + i), to + i);
  if (i < count) store_n<kTo>(load_n<kFrom>(from + i, count - i), to + i, count - i);
}

void convert_dense(const Run& from, const Run& to, int64_t count) {
  with_dtype(from.dtype, [&]<DType kFrom>() HWY_ATTR {
    with_dtype(to.dtype, [&]<DType kTo>() HWY_ATTR {
      convert_dense<kFrom, kTo>(static_cast<const Raw<kFrom>*>(from.data),
                                static_cast<Raw<kTo>*>(to.data), count);
    });
  });
}

void convert(const Run& from, const Run& to, int64_t count) {
  if (from.step == 1 && to.step == 1) {
    convert_dense(from, to, count);
    return;
  }
  HWY_ALIGN float gathered[kTile];
  HWY_ALIGN float converted[kTile];
  for (int64_t first = 0; first < count; first += kTile) {
    const int64_t size = std::min(kTile, count - first);
    const Run source = from.step == 1 ? from + first : Run{gathered, from.dtype};
    const Run target = to.step == 1 ? to + first : Run{converted, to.dtype};
    if (from.step != 1) move_bits(from + first, source, size);
    convert_dense(source, target, size);
    if (to.step != 1) move_bits(target, to + first, size);
  }
}

}  // namespace

void copy(const Run& from, const Run& to, int64_t count) {
  if (count > 0) (from.dtype == to.dtype ? move_bits : convert)(from, to, count);
}

void store_floats(const float* from, const Run& to, int64_t count) {
  if (count > 0) convert({const_cast<float*>(from), DType::f32}, to, count);
}

void load_floats(const Run& from, float* to, int64_t count) {
  if (count % kMaxPairLanes != 0) fill_zeros(to + (count & -kMaxPairLanes), kMaxPairLanes);
  copy(from, {to, DType::f32}, count);
}

void repeat(const Run& run, int64_t period, int64_t count) {
  for (; period < count; period *= 2) copy(run, run + period, std::min(period, count - period));
}

void spread_each(const float* values, int64_t count, int64_t width, float* to) {
  for (int64_t k = 0; k < count; ++k, to += width) {
    const VF value = splat(values[k]);
    for (int64_t i = 0; i < width; i += lanes()) hn::StoreU(value, df, to + i);
  }
}

void stream_bytes(const void* from, void* to, int64_t bytes) {
  const hn::Repartition<uint8_t, DF> du8;
  const auto* source = static_cast<const uint8_t*>(from);
  auto* target = static_cast<uint8_t*>(to);
  int64_t done =
      std::min(bytes, static_cast<int64_t>((0 - reinterpret_cast<uintptr_t>(to)) % kCacheLine));
  if (done > 0) std::memcpy(target, source, static_cast<size_t>(done));
  for (; done + kCacheLine <= bytes; done += kCacheLine) {
    for (int64_t i = 0; i < kCacheLine; i += 4 * lanes()) {
      write(hn::LoadU(du8, source + done + i), du8, target + done + i, true);
    }
  }
  if (done < bytes) std::memcpy(target + done, source + done, static_cast<size_t>(bytes - done));
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
