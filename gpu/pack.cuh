#pragma once

// Packs: N neighbouring elements that one thread moves together. Fetching and widening are separate
// steps, so that a kernel can start all its loads before it waits for the first. A dtype that is a
// constant leaves no branch behind.

#include <cstdint>

#include "gpu/thread.cuh"
#include "math/flavours.hpp"

namespace lastbit::detail::gpu {

// This file takes any float that is not f32 for a 16-bit one: nvcc checks no switch in device code.
static_assert(is_every_dtype({DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64,
                              DType::u8, DType::boolean, DType::e4m3, DType::e5m2}));

/// The widest load, in bytes.
inline constexpr int kPackBytes = 16;
constexpr int lanes_of(DType dtype) { return kPackBytes / static_cast<int>(size_of(dtype)); }

/// An element's bits.
template <DType kType>
using Word = std::conditional_t<kType == DType::f32, uint32_t, Raw<kType>>;

/// Elements as they are stored. 16-bit ones fill the first half of the words.
template <int N>
struct Bits {
  uint32_t words[N];
};

template <int N>
struct Pack {
  float values[N];

  constexpr float& operator[](int i) { return values[i]; }
  constexpr const float& operator[](int i) const { return values[i]; }
};

/// A kernel is written once for a format. This one has packs in tensors that all have one dtype.
template <DType kType, int kCount = lanes_of(kType)>
struct Packed {
  static constexpr int kLanes = kCount;
  static constexpr DType dtype(const Tensor& /*tensor*/) { return kType; }
};

/// This one takes tensors of any dtypes; with one lane, any strides too.
template <int kCount>
struct Mixed {
  static constexpr int kLanes = kCount;
  static constexpr DType dtype(const Tensor& tensor) { return tensor.dtype; }
};

/// The pack of function(0), function(1), ...
template <int N, class Function>
LASTBIT_DEVICE Pack<N> make_pack(const Function& function) {
  Pack<N> pack;
#pragma unroll
  for (int i = 0; i < N; ++i) pack[i] = function(i);
  return pack;
}

template <int kBytes>
LASTBIT_DEVICE void read_words(const void* address, uint32_t* words) {
  if constexpr (kBytes == 2) {
    words[0] = *static_cast<const uint16_t*>(address);
  } else if constexpr (kBytes == 4) {
    words[0] = *static_cast<const uint32_t*>(address);
  } else if constexpr (kBytes == 8) {
    const uint2 pair = *static_cast<const uint2*>(address);
    words[0] = pair.x, words[1] = pair.y;
  } else {
#pragma unroll
    for (int i = 0; i < kBytes / 4; i += 4) {
      const uint4 quad = static_cast<const uint4*>(address)[i / 4];
      words[i] = quad.x, words[i + 1] = quad.y, words[i + 2] = quad.z, words[i + 3] = quad.w;
    }
  }
}

template <int kBytes>
LASTBIT_DEVICE void write_words(void* address, const uint32_t* words) {
  if constexpr (kBytes == 2) {
    *static_cast<uint16_t*>(address) = static_cast<uint16_t>(words[0]);
  } else if constexpr (kBytes == 4) {
    *static_cast<uint32_t*>(address) = words[0];
  } else if constexpr (kBytes == 8) {
    *static_cast<uint2*>(address) = make_uint2(words[0], words[1]);
  } else {
#pragma unroll
    for (int i = 0; i < kBytes / 4; i += 4) {
      static_cast<uint4*>(address)[i / 4] =
          make_uint4(words[i], words[i + 1], words[i + 2], words[i + 3]);
    }
  }
}

/// The pack must be aligned to its size, or to `kPackBytes` if that is less.
template <int N>
LASTBIT_DEVICE Bits<N> fetch(DType dtype, const void* data, int64_t offset) {
  Bits<N> bits = {};
  if (dtype == DType::f32) {
    read_words<4 * N>(static_cast<const float*>(data) + offset, bits.words);
  } else {
    read_words<2 * N>(static_cast<const uint16_t*>(data) + offset, bits.words);
  }
  return bits;
}

template <int N>
LASTBIT_DEVICE void deposit(DType dtype, void* data, int64_t offset, const Bits<N>& bits) {
  if (dtype == DType::f32) {
    write_words<4 * N>(static_cast<float*>(data) + offset, bits.words);
  } else {
    write_words<2 * N>(static_cast<uint16_t*>(data) + offset, bits.words);
  }
}

/// One element of a pack, as stored.
template <int N>
LASTBIT_DEVICE Bits<1> element_of(DType dtype, const Bits<N>& bits, int i) {
  return {dtype == DType::f32 ? bits.words[i] : bits.words[i / 2] >> (i % 2 * 16)};
}

template <int N>
LASTBIT_DEVICE Pack<N> widen(DType dtype, const Bits<N>& bits) {
  if (dtype == DType::f32) return make_pack<N>([&](int i) { return from_bits(bits.words[i]); });
  if (dtype == DType::bf16) {
    return make_pack<N>([&](int i) {
      return from_bits(i % 2 == 0 ? bits.words[i / 2] << 16 : bits.words[i / 2] & 0xFFFF0000);
    });
  }
  return make_pack<N>([&](int i) {
    return from_16_bits(DType::f16, static_cast<uint16_t>(element_of(dtype, bits, i).words[0]));
  });
}

template <DType kType>
LASTBIT_DEVICE uint32_t narrow_pair(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t pair;
  if constexpr (kType == DType::bf16) {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  } else {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  }
  return pair;
#else
  return to_16_bits(kType, low) | uint32_t{to_16_bits(kType, high)} << 16;
#endif
}

template <int N>
LASTBIT_DEVICE Bits<N> narrow(DType dtype, const Pack<N>& pack) {
  Bits<N> bits = {};
  if (dtype == DType::f32) {
#pragma unroll
    for (int i = 0; i < N; ++i) bits.words[i] = is_nan(pack[i]) ? kNan32 : to_bits(pack[i]);
  } else {
    if (N % 2 != 0) bits.words[N / 2] = to_16_bits(dtype, pack[N - 1]);
#pragma unroll
    for (int i = 0; i + 1 < N; i += 2) {
      bits.words[i / 2] = dtype == DType::bf16 ? narrow_pair<DType::bf16>(pack[i], pack[i + 1])
                                               : narrow_pair<DType::f16>(pack[i], pack[i + 1]);
    }
  }
  return bits;
}

/// `load` and `get` in two steps and without branches, for loads that are to overlap.
LASTBIT_DEVICE Bits<1> fetch_one(const Tensor& tensor, int64_t offset) {
  return fetch<1>(tensor.dtype, tensor.data, offset);
}
LASTBIT_DEVICE float widen_one(DType dtype, Bits<1> bits) {
  const float narrow = from_16_bits(dtype, static_cast<uint16_t>(bits.words[0]));
  return dtype == DType::f32 ? from_bits(bits.words[0]) : narrow;
}

/// Calls body(dtype) with a constant of the same size, which takes the branch out of a loop that
/// only moves bits.
template <class Body>
LASTBIT_DEVICE auto with_constant_size(DType dtype, const Body& body) {
  return dtype == DType::f32 ? body(DType::f32) : body(DType::f16);
}

/// Floats in shared memory, whose NaNs may have any bits.
template <int N>
LASTBIT_DEVICE Pack<N> read_shared(const float* values) {
  return widen(DType::f32, fetch<N>(DType::f32, values, 0));
}

template <int N>
LASTBIT_DEVICE void write_shared(float* values, const Pack<N>& pack) {
  Bits<N> bits;
#pragma unroll
  for (int i = 0; i < N; ++i) bits.words[i] = to_bits(pack[i]);
  deposit(DType::f32, values, 0, bits);
}

/// N elements of a pack, from `first`.
template <int N, int kAll>
LASTBIT_DEVICE Pack<N> part_of(const Pack<kAll>& pack, int first) {
  return make_pack<N>([&](int i) { return pack[first + i]; });
}

template <int N>
LASTBIT_DEVICE Pack<N> rounded(DType dtype, const Pack<N>& pack) {
  return dtype == DType::f32 ? pack : widen(dtype, narrow(dtype, pack));
}

/// Calls body(flavour) with the flavour as a constant, which takes its branches out of a loop.
template <class Body>
LASTBIT_DEVICE auto with_constant(Math math, const Body& body) {
  if (math == Math::cuda_fast) return body(std::integral_constant<Math, Math::cuda_fast>{});
  if (math == Math::cuda_precise) return body(std::integral_constant<Math, Math::cuda_precise>{});
  return body(std::integral_constant<Math, Math::portable>{});
}

/// Calls body(dtype) on the host with the dtype as a constant, to pick a kernel.
template <class Body>
auto with_constant(DType dtype, const Body& body) {
  switch (dtype) {
    case DType::f32:
      return body(std::integral_constant<DType, DType::f32>{});
    case DType::f16:
      return body(std::integral_constant<DType, DType::f16>{});
    case DType::bf16:
      return body(std::integral_constant<DType, DType::bf16>{});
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

/// Whether packs of `lanes` elements can be cut from every line along an axis, from its start.
inline bool is_packable(const Tensor& tensor, int lanes, int along = -1) {
  if (!tensor.present()) return true;
  if (along < 0) along += tensor.rank;
  const int64_t alignment = least(lanes, lanes_of(tensor.dtype));
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.shape[axis] == 1) continue;
    if (axis == along ? tensor.strides[axis] != 1 : tensor.strides[axis] % alignment != 0) {
      return false;
    }
  }
  const auto bytes = static_cast<uintptr_t>(alignment * size_of(tensor.dtype));
  return reinterpret_cast<uintptr_t>(tensor.data) % bytes == 0;
}

/// The same along the last axis, and with nothing left over.
template <class... Tensors>
bool are_whole_packs(int lanes, const Tensors&... tensors) {
  return ((!tensors.present() || (tensors.width() % lanes == 0 && is_packable(tensors, lanes))) &&
          ...);
}

/// How far an element lies behind the start of an aligned pack, in elements.
LASTBIT_HOST_DEVICE int misalignment(DType dtype, const void* data, int64_t offset) {
  const uint64_t first = reinterpret_cast<uintptr_t>(data) / static_cast<uint64_t>(size_of(dtype));
  return static_cast<int>((first + static_cast<uint64_t>(offset)) % lanes_of(dtype));
}

}  // namespace lastbit::detail::gpu
