#pragma once

// Walking along the tokens, where each lane of a warp has a few neighbouring channels.

#include <cstdint>

#include "gpu/staging.cuh"

namespace lastbit::detail::gpu {

/// A thread's channels in a [B, T, D] tensor, at a token that moves on.
template <class Format>
class TokenCursor {
 public:
  static constexpr int kLanes = Format::kLanes;

  LASTBIT_DEVICE TokenCursor(const Tensor& tensor, int64_t row, int64_t token, int64_t channel)
      : tensor_(tensor),
        address_(static_cast<char*>(tensor.data) +
                 offset_of(tensor, row, token, channel) * size_of(dtype())) {}

  /// `kTokens` tokens from the one at `offset`, of which `count` exist.
  template <int kTokens>
  LASTBIT_DEVICE Pack<kTokens * kLanes> read(int offset = 0, int count = kTokens) const {
    Bits<kLanes> bits[kTokens] = {};
#pragma unroll
    for (int i = 0; i < kTokens; ++i) {
      if (i < count) bits[i] = fetch<kLanes>(dtype(), address_ + (offset + i) * stride(), 0);
    }
    return make_pack<kTokens * kLanes>(
        [&](int i) { return widen(dtype(), bits[i / kLanes])[i % kLanes]; });
  }

  /// Moves on by one token, which it stores if `wanted`.
  LASTBIT_DEVICE void write(const Pack<kLanes>& values, bool wanted) {
    if (wanted) deposit(dtype(), address_, 0, narrow(dtype(), values));
    skip(1);
  }

  LASTBIT_DEVICE void skip(int tokens) { address_ += tokens * stride(); }
  LASTBIT_DEVICE const char* address() const { return address_; }

 private:
  LASTBIT_DEVICE DType dtype() const { return Format::dtype(tensor_); }
  LASTBIT_DEVICE int64_t stride() const { return tensor_.strides[1] * size_of(dtype()); }

  const Tensor& tensor_;
  char* address_;
};

/// An input of `count` tokens, in steps of `kStep`, as the source of a `Ring`. This one is for any
/// layout: it reads straight from memory and leaves the ring empty.
template <class Format, int kStep>
class TokenSteps {
 public:
  static constexpr int kBytes = kPackBytes;

  /// `channel` is the thread's first, and may lie beyond the last.
  LASTBIT_DEVICE TokenSteps(const Tensor& tensor, int64_t row, int64_t token, int64_t channel,
                            int count)
      : cursor_(tensor, row, token, least(channel, tensor.shape[2] - Format::kLanes)),
        left_(count) {}

  LASTBIT_DEVICE void fill(char* /*buffer*/) {}

  LASTBIT_DEVICE auto take(const char* /*buffer*/) {
    const auto values = cursor_.template read<kStep>(0, left_);
    cursor_.skip(kStep);
    left_ -= kStep;
    return values;
  }

 private:
  TokenCursor<Format> cursor_;
  int left_;
};

/// For rows of whole packs of the widest load, in which the warp copies its channels.
template <DType kType, int kLanes, int kStep>
class TokenSteps<Packed<kType, kLanes>, kStep> {
  static constexpr int kRowBytes = kWarp * kLanes * size_of(kType);
  static constexpr int kLanesPerRow = kRowBytes / kPackBytes;
  static constexpr int kRowsPerCopy = kWarp / kLanesPerRow;

 public:
  static constexpr int kBytes = kStep * kRowBytes;

  LASTBIT_DEVICE TokenSteps(const Tensor& tensor, int64_t row, int64_t token, int64_t channel,
                            int count)
      : cursor_(tensor, row, token + lane_index() / kLanesPerRow, copied_channel(channel)),
        left_(copied_channel(channel) < tensor.shape[2] ? count - lane_index() / kLanesPerRow : 0) {
  }

  LASTBIT_DEVICE void fill(char* buffer) {
#pragma unroll
    for (int i = 0; i < kStep; i += kRowsPerCopy) {
      if (i < left_)
        start_copy(buffer + i * kRowBytes + lane_index() * kPackBytes, cursor_.address());
      cursor_.skip(kRowsPerCopy);
    }
    left_ -= kStep;
  }

  /// Tokens and channels that do not exist hold anything.
  LASTBIT_DEVICE auto take(const char* buffer) const {
    Bits<kLanes> bits[kStep];
#pragma unroll
    for (int i = 0; i < kStep; ++i)
      bits[i] = fetch<kLanes>(kType, buffer + i * kRowBytes, lane_index() * kLanes);
    return make_pack<kStep * kLanes>(
        [&](int i) { return widen(kType, bits[i / kLanes])[i % kLanes]; });
  }

 private:
  static LASTBIT_DEVICE int64_t copied_channel(int64_t channel) {
    return channel - lane_index() * kLanes + lane_index() % kLanesPerRow * lanes_of(kType);
  }

  TokenCursor<Packed<kType, kLanes>> cursor_;
  int left_;
};

}  // namespace lastbit::detail::gpu
