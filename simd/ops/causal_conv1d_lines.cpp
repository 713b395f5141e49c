#include "simd/ops/causal_conv1d_lines.hpp"

#include <hwy/cache_control.h>

#include <cstring>

#include "simd/copy.hpp"
#include "simd/ops/causal_conv1d_activation.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kPiece = 512;
constexpr int64_t kPrefetchBytes = 4096;
constexpr int64_t kFilterChannels = kMaxBlock;
/// Below this mean length the edges of a line cost more than transposing it.
constexpr int64_t kShortestLine = 48;

template <DType kType>
class Line {
 public:
  using T = Raw<kType>;

  Line(const Tiles& tiles, const ConvSequence& sequence, int64_t channel, bool stream)
      : tiles_(tiles),
        p_(tiles.p),
        sequence_(sequence),
        channel_(channel),
        filter_(tiles.filter + (channel - tiles.first())),
        history_(filter_.taps - 1),
        x_(start_of(p_.x)),
        stream_(stream) {}

  void run() const {
    for (int64_t begin = 0; begin < sequence_.length(); begin += kPiece) {
      piece(begin, std::min(kPiece, sequence_.length() - begin));
    }
  }

 private:
  T* start_of(const Tensor& t) const {
    return static_cast<T*>(t.data) + offset_of(t, sequence_.row, sequence_.begin, channel_);
  }

  /// Returns whether it flushed. `u` begins with the history.
  bool sum(const T* u, float* z, int64_t count) const {
    const auto tiny_from = [&](int64_t first, int64_t size) HWY_ATTR {
      return has_tiny({const_cast<T*>(u) + first, kType, 0}, 1, size);
    };
    bool flush = tiles_.tiny_filter;
    if (p_.order == Order::bias_first) {
      for (int64_t i = 0; i < history_; i += block()) flush = flush || tiny_from(i, block());
      flush = flush || tiny_from(history_, count);
    }
    sum_line(filter_, u, kType, flush, z, count);
    return flush;
  }

  /// One block that reaches outside the sequence, through a buffer.
  bool sum_edge(int64_t begin, float* z) const {
    T* u = reinterpret_cast<T*>(tiles_.raw);
    const int64_t inside = std::max<int64_t>(history_ - begin, 0);
    const Tensor& state = p_.initial_state;
    for (int64_t i = 0; i < inside; ++i) {
      u[i] = state.present() ? static_cast<const T*>(state.data)[offset_of(
                                   state, sequence_.slot, channel_, state.width() - inside + i)]
                             : T{};
    }
    if (begin == 0 && sequence_.length() >= block()) {
      const hn::Repartition<T, DF> d;
      for (int64_t i = 0; i < block(); i += static_cast<int64_t>(hn::Lanes(d)))
        hn::StoreU(hn::LoadU(d, x_ + i), d, u + inside + i);
    } else {
      const int64_t end = history_ + std::min(block(), sequence_.length() - begin);
      std::fill_n(u + history_, block(), T{});
      std::copy_n(x_ + (begin - history_ + inside), end - inside, u + inside);
    }
    return sum(u, z, block());
  }

  void piece(int64_t begin, int64_t count) const {
    float* z = tiles_.z;
    const int64_t whole = count / block() * block();
    Epilogue epilogue{kType, p_.activation, p_.order, p_.math, false};
    int64_t done = 0;
    for (; done < whole && begin + done < history_; done += block())
      epilogue.tiny |= sum_edge(begin + done, z + done);
    if (done < whole) epilogue.tiny |= sum(x_ + (begin + done - history_), z + done, whole - done);
    if (whole < count) epilogue.tiny |= sum_edge(begin + whole, z + whole);

    const T* residual = p_.residual.present() ? start_of(p_.residual) + begin : nullptr;
    T* y = start_of(p_.y) + begin;
    T* staged = reinterpret_cast<T*>(tiles_.staged);
    const uintptr_t upcoming = reinterpret_cast<uintptr_t>(x_ + begin) + kPrefetchBytes;
    const bool direct = !stream_ || is_aligned({y, kType, 0});
    finish(epilogue, {z, residual, direct ? y : staged, whole, stream_ && direct, upcoming});
    if (!direct) stream_bytes(staged, y, whole * size_of(kType));
    if (whole == count) return;
    T* last_residual = residual == nullptr ? nullptr : reinterpret_cast<T*>(tiles_.raw);
    if (residual != nullptr) std::copy_n(residual + whole, count - whole, last_residual);
    finish(epilogue, {z + whole, last_residual, staged, block(), false, upcoming});
    std::copy_n(staged, count - whole, y + whole);
  }

  const Tiles& tiles_;
  const ConvProblem& p_;
  const ConvSequence& sequence_;
  const int64_t channel_;
  const Filter filter_;
  const int64_t history_;
  const T* const x_;
  const bool stream_;
};

/// A line is a channel of a batch row, with all its sequences.
template <DType kType>
void convolve_range(Tiles& tiles, int64_t begin, int64_t end, bool stream) {
  const ConvProblem& p = tiles.p;
  for (int64_t line = begin; line < end;) {
    const int64_t row = line / p.channels();
    const int64_t first = line % p.channels();
    tiles.select(first, std::min({kFilterChannels, p.channels() - first, end - line}));
    tiles.load_filter(tiles.extra, DType::f32);
    for (int64_t channel = first; channel < first + tiles.count(); ++channel) {
      for_each_segment(p, row, 0, p.tokens(),
                       [&](const ConvSequence& sequence, int64_t, int64_t)
                           HWY_ATTR { Line<kType>(tiles, sequence, channel, stream).run(); });
    }
    line += tiles.count();
  }
}

}  // namespace

bool suits_lines(const ConvProblem& p) {
  const auto dense_in_time = [](const Tensor& t) { return !t.present() || t.strides[1] == 1; };
  return p.x.rows() / p.sequences() >= kShortestLine && dense_in_time(p.x) && dense_in_time(p.y) &&
         dense_in_time(p.residual) && !p.seq_idx.present() && !p.state_indices.present() &&
         !p.cache_seqlens.present() &&
         (!p.initial_state.present() || p.initial_state.dtype == p.x.dtype);
}

void convolve_lines(const ConvProblem& p, const Launch& launch) {
  const bool stream = launch.streams(p.y.size() * size_of(p.y.dtype));
  for_each_range(launch, p.x.shape[0] * p.channels(), p.tokens() * (p.taps() + 2),
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   Tiles tiles(p, TileSizes(p.taps()), launch.worker_scratch(worker));
                   with_dtype(p.x.dtype, [&](auto type) HWY_ATTR {
                     convolve_range<decltype(type)::value>(tiles, begin, end, stream);
                   });
                   if (stream) hwy::FlushStream();
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
