#include "simd/ops/causal_conv1d/forward.hpp"

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Whether a channel's weights lie together, as in [D, W].
bool has_interleaved_weights(const ConvProblem& p) {
  return p.weight.strides[0] == 1 && p.weight.step() == p.taps();
}

/// The tensors from some channel on. Those that the problem lacks are null.
template <class T>
struct Operands {
  const T* x;
  const T* weight;
  const T* bias;
  const T* residual;
  T* state;
  T* y;
  int64_t tap_step;  // Of weights that are not interleaved.
};

/// kCount interleaved rows, the newest first. Rows that do not exist stay as they are.
template <int kCount, class D, class V>
HWY_INLINE void load_by_age(D d, const hn::TFromD<D>* from, V& v0, V& v1, V& v2, V& v3) {
  if constexpr (kCount == 2) hn::LoadInterleaved2(d, from, v1, v0);
  if constexpr (kCount == 3) hn::LoadInterleaved3(d, from, v2, v1, v0);
  if constexpr (kCount == 4) hn::LoadInterleaved4(d, from, v3, v2, v1, v0);
}

template <DType kType, int kTaps, int kLength>
void sum_and_shift(const ConvProblem& p, const Operands<Raw<kType>>& given, float* z,
                   int64_t columns) {
  const Operands<Raw<kType>> o = given;
  const hn::Repartition<Raw<kType>, DF> d;
  const bool interleaved = has_interleaved_weights(p);
  const bool starts_at_bias = p.order == Order::bias_first;
  const bool ends_with_bias = !starts_at_bias && o.bias != nullptr;
  for (int64_t i = 0; i < columns; i += static_cast<int64_t>(hn::Lanes(d))) {
    Raw<kType>* entries = o.state + i * kLength;
    auto u0 = hn::LoadU(d, o.x + i), u1 = u0, u2 = u0, u3 = u0, u4 = u0;
    load_by_age<kLength>(d, entries, u1, u2, u3, u4);
    if constexpr (kLength == 2) hn::StoreInterleaved2(u1, u0, d, entries);
    if constexpr (kLength == 3) hn::StoreInterleaved3(u2, u1, u0, d, entries);
    if constexpr (kLength == 4) hn::StoreInterleaved4(u3, u2, u1, u0, d, entries);
    auto w0 = u0, w1 = u0, w2 = u0, w3 = u0;
    if (interleaved) {
      load_by_age<kTaps>(d, o.weight + i * kTaps, w0, w1, w2, w3);
    } else {
      w0 = hn::LoadU(d, o.weight + (kTaps - 1) * o.tap_step + i);
      w1 = hn::LoadU(d, o.weight + (kTaps - 2) * o.tap_step + i);
      w2 = hn::LoadU(d, o.weight + (kTaps - 3) * o.tap_step + i);
      w3 = hn::LoadU(d, o.weight + i);
    }
    const auto bias = o.bias != nullptr ? hn::LoadU(d, o.bias + i) : hn::Zero(d);
    const auto sum = [&](int half) HWY_ATTR {
      const auto wide = [&](auto raw) HWY_ATTR {
        if constexpr (kType == DType::f32) {
          return raw;
        } else {
          VF a, b;
          unpack<kType>(raw, a, b);
          return half == 0 ? a : b;
        }
      };
      VF total = starts_at_bias ? wide(bias) : hn::Zero(df);
      if constexpr (kTaps > 3) total = hn::MulAdd(wide(u3), wide(w3), total);
      total = hn::MulAdd(wide(u1), wide(w1), hn::MulAdd(wide(u2), wide(w2), total));
      total = hn::MulAdd(wide(u0), wide(w0), total);
      hn::StoreU(ends_with_bias ? hn::Add(total, wide(bias)) : total, df, z + i + half * lanes());
    };
    sum(0);
    if constexpr (kType != DType::f32) sum(1);
  }
}

template <DType kType>
class Step {
 public:
  using T = Raw<kType>;

  Step(const ConvProblem& p, float* z, Epilogue& epilogue)
      : p_(p), length_(p.final_state.width()), z_(z), epilogue_(epilogue) {}

  bool run(int64_t row, int64_t first, int64_t count) const {
    const ConvSequence sequence = p_.sequence(row);
    const int64_t slot = sequence.slot;
    if (sequence.is_fresh) return false;
    if (slot < 0) {
      std::memset(at(p_.y, row, 0, first), 0, static_cast<size_t>(count) * sizeof(T));
      return true;
    }
    const auto operands = [&](int64_t channel) {
      return Operands<T>{at(p_.x, row, 0, channel),
                         at(p_.weight, 0, channel),
                         at(p_.bias, channel),
                         at(p_.residual, row, 0, channel),
                         at(p_.final_state, slot, channel),
                         at(p_.y, row, 0, channel),
                         p_.weight.strides[0]};
    };
    const int64_t whole = count / block() * block();
    if (whole > 0 && might_flush(operands(first), whole)) return false;
    if (whole < count && !try_tail(operands(first + whole), count - whole)) return false;
    if (whole > 0) convolve(operands(first), whole);
    return true;
  }

 private:
  template <class... Index>
  static T* at(const Tensor& t, Index... indices) {
    return t.present() ? static_cast<T*>(t.data) + offset_of(t, indices...) : nullptr;
  }
  static Grid grid(const T* data, int64_t row_step = 0) {
    return {const_cast<T*>(data), kType, row_step};
  }

  bool might_flush(const Operands<T>& o, int64_t count) const {
    if (p_.order != Order::bias_first || kType == DType::f16) return false;
    return has_tiny(grid(o.x), 1, count) || has_tiny(grid(o.state), 1, count * length_) ||
           has_tiny(grid(o.weight, has_interleaved_weights(p_) ? count : o.tap_step), p_.taps(),
                    count) ||
           (o.bias != nullptr && has_tiny(grid(o.bias), 1, count));
  }

  void convolve(const Operands<T>& o, int64_t count) const {
    auto* kernel = length_ == 4 ? sum_and_shift<kType, 4, 4> : sum_and_shift<kType, 4, 3>;
    if (p_.taps() == 3)
      kernel = length_ == 3 ? sum_and_shift<kType, 3, 3> : sum_and_shift<kType, 3, 2>;
    kernel(p_, o, z_, count);
    Lookahead none;
    epilogue_.write({z_, 1, count, grid(o.y), grid(o.residual), false, false}, none);
  }

  /// Copies `count` elements, and zeros after them up to `padded`.
  static HWY_INLINE T* pad(const T* from, int64_t count, T* to, int64_t padded) {
    const hn::Repartition<T, DF> d;
    if (from == nullptr) return nullptr;
    for (int64_t i = 0; i < padded; i += static_cast<int64_t>(hn::Lanes(d))) {
      hn::StoreU(i < count ? hn::LoadN(d, from + i, static_cast<size_t>(count - i)) : hn::Zero(d),
                 d, to + i);
    }
    return to;
  }

  static HWY_INLINE void unpad(const T* from, int64_t count, T* to) {
    const hn::Repartition<T, DF> d;
    for (int64_t i = 0; i < count; i += static_cast<int64_t>(hn::Lanes(d))) {
      hn::StoreN(hn::LoadU(d, from + i), d, to + i, static_cast<size_t>(count - i));
    }
  }

  /// Less than a block, through buffers.
  bool try_tail(const Operands<T>& o, int64_t count) const {
    HWY_ALIGN T x[kMaxBlock], bias[kMaxBlock], residual[kMaxBlock], y[kMaxBlock];
    HWY_ALIGN T weight[4 * kMaxBlock], state[4 * kMaxBlock];
    if (has_interleaved_weights(p_)) {
      pad(o.weight, count * p_.taps(), weight, 4 * block());
    } else {
      for (int64_t tap = 0; tap < p_.taps(); ++tap) {
        pad(o.weight + tap * o.tap_step, count, weight + tap * block(), block());
      }
    }
    const Operands<T> padded{pad(o.x, count, x, block()),
                             weight,
                             pad(o.bias, count, bias, block()),
                             pad(o.residual, count, residual, block()),
                             pad(o.state, count * length_, state, 4 * block()),
                             y,
                             block()};
    if (might_flush(padded, block())) return false;
    convolve(padded, block());
    epilogue_.settle();
    unpad(state, count * length_, o.state);
    unpad(y, count, o.y);
    return true;
  }

  const ConvProblem& p_;
  const int64_t length_;
  float* const z_;
  Epilogue& epilogue_;
};

}  // namespace

bool suits_step(const ConvProblem& p) {
  const Tensor& state = p.final_state;
  const auto dense = [&](const Tensor& t) {
    return !t.present() || (t.dtype == p.x.dtype && t.step() == 1);
  };
  return p.tokens() == 1 && (p.taps() == 3 || p.taps() == 4) && state.present() &&
         state.data == p.initial_state.data && state.width() <= p.taps() &&
         state.strides[1] == state.width() && !p.cu_seqlens.present() &&
         !p.cache_seqlens.present() && !p.seq_idx.present() && !p.num_accepted.present() &&
         dense(p.x) && dense(p.y) && dense(p.bias) && dense(p.residual) && dense(state) &&
         p.weight.dtype == p.x.dtype && (p.weight.step() == 1 || has_interleaved_weights(p));
}

bool try_step(const ConvProblem& p, int64_t row, int64_t first, int64_t count, float* z,
              Epilogue& epilogue) {
  return with_dtype(p.x.dtype, [&](auto type) HWY_ATTR {
    return Step<decltype(type)::value>(p, z, epilogue).run(row, first, count);
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
