#include "simd/ops/causal_conv1d/forward.hpp"

#include <algorithm>
#include <cstring>

#include "simd/memory/transpose.hpp"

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

/// The most taps of `sum_windows`, and the entries that it transposes of each channel.
constexpr int64_t kWindow = 8;
constexpr int64_t kLongestState = 32;
/// The most that joined rows have together. Their weights fit a tile.
constexpr int64_t kJoinedChannels = kTileArea / kWindow;

/// Transposes entries [0, kWindow) of a pair's channels that lie `pitch` apart into rows.
template <class T>
HWY_INLINE void load_window(const T* from, int64_t pitch, int64_t count, T* rows) {
  constexpr int64_t kSide = 16 / sizeof(T);
  constexpr int64_t kWide = kWideSquares * kSide;
  for (int64_t first = 0; first < count; first += kSide) {
    for (int64_t i = 0; i < pair_lanes(); i += kWide) {
      transpose_squares<kWideSquares, Whole::stores>(
          from + i * pitch + first, pitch, rows + first * pair_lanes() + i, pair_lanes(), false);
    }
  }
}

/// Where a channel's history begins in its state, and where the new entry goes.
struct Window {
  int64_t length;  // Of the state.
  int64_t oldest;
  int64_t newest;
  bool shifts;
};

/// `sum_and_shift` for any filter of up to kWindow taps, and any state or ring. It reads kWindow
/// elements beyond the state and beyond interleaved weights.
template <DType kType>
void sum_windows(const ConvProblem& p, const Operands<Raw<kType>>& given, const Window window,
                 float* z, int64_t columns) {
  using T = Raw<kType>;
  const Operands<T> o = given;
  const hn::Repartition<T, DF> d;
  const int64_t taps = p.taps();
  const int64_t length = window.length;
  const bool interleaved = has_interleaved_weights(p);
  const bool starts_at_bias = p.order == Order::bias_first;
  const int64_t before_wrap = std::min(taps - 1, length - window.oldest);
  HWY_ALIGN T history[2 * kWindow * kMaxPairLanes];
  HWY_ALIGN T weights[kWindow * kMaxPairLanes];
  for (int64_t i = 0; i < columns; i += pair_lanes()) {
    T* const entries = o.state + i * length;
    load_window(entries + window.oldest, length, before_wrap, history);
    load_window(entries, length, taps - 1 - before_wrap, history + before_wrap * pair_lanes());
    if (interleaved) load_window(o.weight + i * taps, taps, taps, weights);
    const T* const weight = interleaved ? weights : o.weight + i;
    const int64_t tap_step = interleaved ? pair_lanes() : o.tap_step;
    VF bias_a = splat(conv_absent_bias(p.order)), bias_b = bias_a;
    if (o.bias != nullptr) load_pair<kType>(o.bias + i, bias_a, bias_b);
    VF a = starts_at_bias ? bias_a : hn::Zero(df), b = starts_at_bias ? bias_b : hn::Zero(df);
    for (int64_t tap = 0; tap < taps; ++tap) {
      VF u_a, u_b, w_a, w_b;
      load_pair<kType>(tap + 1 < taps ? history + tap * pair_lanes() : o.x + i, u_a, u_b);
      load_pair<kType>(weight + tap * tap_step, w_a, w_b);
      a = hn::MulAdd(u_a, w_a, a);
      b = hn::MulAdd(u_b, w_b, b);
    }
    store_pair<DType::f32, true>(starts_at_bias ? a : hn::Add(a, bias_a),
                                 starts_at_bias ? b : hn::Add(b, bias_b), z + i);
    // What moves into a channel's last entry from the next channel is then overwritten.
    for (int64_t j = 0; window.shifts && j < pair_lanes() * length;
         j += static_cast<int64_t>(hn::Lanes(d))) {
      hn::StoreU(hn::LoadU(d, entries + j + 1), d, entries + j);
    }
    for (int64_t j = 0; j < pair_lanes(); j += 8) {
      HWY_UNROLL(8)
      for (int64_t k = j; k < j + 8; ++k) entries[k * length + window.newest] = o.x[i + k];
    }
  }
}

bool has_short_state(const ConvProblem& p) {
  return (p.taps() == 3 || p.taps() == 4) && p.final_state.width() <= p.taps() &&
         !p.cache_seqlens.present();
}

template <DType kType>
class Step {
 public:
  using T = Raw<kType>;

  Step(const ConvProblem& p, float* z, Epilogue& epilogue)
      : p_(p),
        length_(p.final_state.width()),
        is_short_(has_short_state(p)),
        z_(z),
        epilogue_(epilogue) {}

  bool run(int64_t row, int64_t first, int64_t count) {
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
    const bool ring = p_.cache_seqlens.present();
    window_ = {length_, p_.state_position(sequence, p_.taps() - 1),
               ring ? sequence.ring : length_ - 1, !ring};
    return try_channels(operands, first, count);
  }

  /// Rows that abut are one long row, whose parameters repeat.
  void run_joined(int64_t begin, int64_t end, T* weights, T* biases) {
    const int64_t width = p_.channels();
    const int64_t most = kJoinedChannels / width * width;
    const auto repeated = [&](const Tensor& t, int64_t each, T* to) HWY_ATTR {
      copy({t.data, kType}, {to, kType}, width * each);
      repeat({to, kType}, width * each, most * each);
    };
    repeated(p_.weight, p_.taps(), weights);
    if (p_.bias.present()) repeated(p_.bias, 1, biases);
    window_ = {length_, length_ + 1 - p_.taps(), length_ - 1, true};
    for (int64_t row = begin; row < end; row += most / width) {
      const auto operands = [&](int64_t i) {
        const auto flat = [&](const Tensor& t, int64_t each) {
          return t.present() ? at(t, row) + i * each : nullptr;
        };
        return Operands<T>{flat(p_.x, 1),
                           weights + i * p_.taps(),
                           p_.bias.present() ? biases + i : nullptr,
                           flat(p_.residual, 1),
                           flat(p_.final_state, length_),
                           flat(p_.y, 1),
                           1};
      };
      try_channels(operands, 0, std::min(most, (end - row) * width));
    }
  }

 private:
  /// operands(channel) gives them from there on.
  template <class OperandsAt>
  bool try_channels(const OperandsAt& operands, int64_t first, int64_t count) const {
    // Windows reach into the channels that follow, so the last ones always go through buffers.
    const int64_t whole =
        (is_short_ ? count : std::max<int64_t>(count - kWindow, 0)) & -pair_lanes();
    if (whole > 0 && might_flush(operands(first), whole)) return false;
    if (whole < count && !try_tail(operands(first + whole), count - whole)) return false;
    if (whole > 0) convolve(operands(first), whole);
    return true;
  }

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
    is_short_ ? kernel(p_, o, z_, count) : sum_windows<kType>(p_, o, window_, z_, count);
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

  /// Less than two pairs, through buffers.
  bool try_tail(const Operands<T>& o, int64_t count) const {
    constexpr int64_t kMost = 2 * kMaxPairLanes;
    HWY_ALIGN T x[kMost], bias[kMost], residual[kMost], y[kMost];
    HWY_ALIGN T weight[kWindow * kMost + kMaxPairLanes],
        state[kLongestState * kMost + kMaxPairLanes];
    const int64_t size = round_up(count, pair_lanes());
    const int64_t reach = is_short_ ? 0 : pair_lanes();
    if (has_interleaved_weights(p_)) {
      pad(o.weight, count * p_.taps(), weight, p_.taps() * size + reach);
    } else {
      for (int64_t tap = 0; tap < p_.taps(); ++tap) {
        pad(o.weight + tap * o.tap_step, count, weight + tap * size, size);
      }
    }
    const Operands<T> padded{pad(o.x, count, x, size),
                             weight,
                             pad(o.bias, count, bias, size),
                             pad(o.residual, count, residual, size),
                             pad(o.state, count * length_, state, length_ * size + reach),
                             y,
                             size};
    if (might_flush(padded, size)) return false;
    convolve(padded, size);
    epilogue_.settle();
    unpad(state, count * length_, o.state);
    unpad(y, count, o.y);
    return true;
  }

  const ConvProblem& p_;
  const int64_t length_;
  const bool is_short_;
  Window window_{};
  float* const z_;
  Epilogue& epilogue_;
};

}  // namespace

bool suits_step(const ConvProblem& p) {
  const Tensor& state = p.final_state;
  const auto dense = [&](const Tensor& t) {
    return !t.present() || (t.dtype == p.x.dtype && t.step() == 1);
  };
  return p.tokens() == 1 && p.taps() >= 2 && p.taps() <= kWindow && state.present() &&
         state.data == p.initial_state.data && state.width() <= kLongestState &&
         state.strides[1] == state.width() && !p.cu_seqlens.present() && !p.seq_idx.present() &&
         !p.num_accepted.present() && dense(p.x) && dense(p.y) && dense(p.bias) &&
         dense(p.residual) && dense(state) && p.weight.dtype == p.x.dtype &&
         (p.weight.step() == 1 || has_interleaved_weights(p));
}

bool suits_joined_step(const ConvProblem& p) {
  const auto abuts = [&](const Tensor& t, int64_t each) {
    return !t.present() || t.strides[0] == p.channels() * each;
  };
  return 4 * p.channels() <= kJoinedChannels && p.x.shape[0] > 1 && p.order == Order::bias_last &&
         has_interleaved_weights(p) && !p.state_indices.present() &&
         !p.has_initial_state.present() && !p.cache_seqlens.present() && abuts(p.x, 1) &&
         abuts(p.y, 1) && abuts(p.residual, 1) && abuts(p.final_state, p.final_state.width());
}

void step_joined(const ConvProblem& p, int64_t begin, int64_t end, const TileSpace& space,
                 Epilogue& epilogue) {
  with_dtype(p.x.dtype, [&]<DType kType>() HWY_ATTR {
    using T = Raw<kType>;
    Step<kType>(p, space.z, epilogue)
        .run_joined(begin, end, reinterpret_cast<T*>(space.raw),
                    reinterpret_cast<T*>(space.staged));
  });
}

bool try_step(const ConvProblem& p, int64_t row, int64_t first, int64_t count, float* z,
              Epilogue& epilogue) {
  return with_dtype(p.x.dtype, [&]<DType kType>() HWY_ATTR {
    return Step<kType>(p, z, epilogue).run(row, first, count);
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
