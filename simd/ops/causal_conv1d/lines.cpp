#include "simd/ops/causal_conv1d/forward.hpp"

#include <algorithm>

#include "simd/memory/copy.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kFilterChannels = 4 * kMaxPairLanes;
/// Below this mean length the edges of a line cost more than transposing it.
constexpr int64_t kShortestLine = 48;

/// A line is a channel of a batch row, with all its sequences.
template <DType kType>
class Lines {
 public:
  using T = Raw<kType>;
  /// The elements of a tile, whose rows are channels here. Float32 is bound by memory, which small
  /// tiles keep evenly busy; the others by arithmetic.
  static constexpr int64_t kArea = kType == DType::f32 ? 512 : 2048;

  Lines(const ConvProblem& p, const TileSizes& sizes, std::byte* scratch, bool stream)
      : p_(p),
        tiles_(p, sizes, scratch),
        filter_(tiles_.carver.take(sizes.filter)),
        epilogue_(p),
        history_(p.taps() - 1),
        stream_(stream) {}

  void run(int64_t begin, int64_t end) {
    // Short lines go several to a tile.
    const int64_t most_lines =
        p_.cu_seqlens.present() ? 1
                                : std::max<int64_t>(kArea / round_up(p_.tokens(), pair_lanes()), 1);
    for (int64_t line = begin; line < end; line += tiles_.count()) {
      const int64_t row = line / p_.channels();
      const int64_t first = line % p_.channels();
      tiles_.select(first, std::min({kFilterChannels, tiles_.sizes.channels, p_.channels() - first,
                                     end - line}));
      tiles_.load_filter(filter_, DType::f32);
      for (int64_t done = 0; done < tiles_.count(); done += most_lines) {
        const int64_t lines = std::min(most_lines, tiles_.count() - done);
        for_each_segment(p_, row, 0, p_.tokens(),
                         [&](const ConvSequence& sequence, int64_t from, int64_t to) HWY_ATTR {
                           if (sequence.slot < 0) return clear(sequence, first + done, lines);
                           for (; from < to; from += kArea) {
                             run_tile(sequence, first + done, lines, from,
                                      std::min(kArea, to - from));
                           }
                         });
      }
    }
    epilogue_.settle();
    if (stream_) hwy::FlushStream();
  }

 private:
  void clear(const ConvSequence& sequence, int64_t channel, int64_t lines) const {
    for (int64_t line = channel; line < channel + lines; ++line) {
      std::fill_n(static_cast<T*>(p_.y.data) + offset_of(p_.y, sequence.row, sequence.begin, line),
                  sequence.length(), T{});
    }
  }

  void run_tile(const ConvSequence& sequence, int64_t channel, int64_t lines, int64_t token,
                int64_t count) {
    const int64_t pitch = round_up(count, pair_lanes());
    bool tiny = false;
    for (int64_t line = 0; line < lines; ++line) {
      tiny |= sum_piece(sequence, channel + line, token, count, tiles_.z + line * pitch);
    }
    const auto lines_of = [&](const Tensor& t) {
      return token_grid(t, sequence.row, token, channel).transposed();
    };
    const Grid y = lines_of(p_.y);
    Grid residual = p_.residual.present() ? lines_of(p_.residual) : y;
    if (p_.residual.present() && count < pitch) {
      const Grid padded{tiles_.raw, kType, pitch};
      std::fill_n(static_cast<T*>(padded.data), lines * pitch, T{});
      copy_grid(residual, padded, lines, count);
      residual = padded;
    }
    const bool direct = count == pitch && (!stream_ || is_aligned(y));
    const Grid to = direct ? y : Grid{tiles_.staged, kType, pitch};
    const int64_t upcoming = token + 2 * kArea;
    Lookahead lookahead =
        look_ahead(p_.x, sequence.row, 0, channel + upcoming / p_.tokens(), p_.tokens(), 1);
    lookahead.skip(upcoming % p_.tokens() / pair_lanes());
    epilogue_.write({tiles_.z, lines, pitch, to, residual, stream_ && direct, tiny}, lookahead);
    if (direct) return;
    epilogue_.settle();
    copy_grid(to, y, lines, count, stream_);
  }

  /// Like the two below, it returns whether it flushed.
  bool sum_piece(const ConvSequence& sequence, int64_t channel, int64_t token, int64_t count,
                 float* z) const {
    const Filter filter = tiles_.filter + (channel - tiles_.first());
    const T* x = static_cast<const T*>(p_.x.data) + offset_of(p_.x, sequence.row, token, channel);
    const auto edge = [&](int64_t at) HWY_ATTR {
      return sum_edge(filter, sequence, channel, token + at, x + at, z + at);
    };
    const int64_t whole = count / pair_lanes() * pair_lanes();
    const int64_t missing = std::max<int64_t>(history_ - (token - sequence.begin), 0);
    const int64_t head = std::min(whole, round_up(missing, pair_lanes()));
    bool tiny = false;
    if (head < whole) tiny |= sum(filter, x + head - history_, z + head, whole - head);
    for (int64_t at = 0; at < head; at += pair_lanes()) tiny |= edge(at);
    if (whole < count) tiny |= edge(whole);
    return tiny;
  }

  /// `u` begins with the history.
  bool sum(const Filter& filter, const T* u, float* z, int64_t count) const {
    const auto tiny_from = [&](int64_t first, int64_t size) HWY_ATTR {
      return has_tiny({const_cast<T*>(u) + first, kType, 0}, 1, size);
    };
    bool flush = tiles_.tiny_filter;
    if (p_.order == Order::bias_first) {
      for (int64_t i = 0; i < history_; i += pair_lanes())
        flush = flush || tiny_from(i, pair_lanes());
      flush = flush || tiny_from(history_, count);
    }
    sum_line(filter, u, kType, flush, z, count);
    return flush;
  }

  /// One pair that reaches outside the sequence, through a buffer. `x` points at `token`.
  bool sum_edge(const Filter& filter, const ConvSequence& sequence, int64_t channel, int64_t token,
                const T* x, float* z) const {
    const hn::Repartition<T, DF> d;
    const Tensor& state = p_.initial_state;
    T* u = reinterpret_cast<T*>(tiles_.raw) + history_;
    const int64_t passed = token - sequence.begin;
    for (int64_t age = 1; age <= history_; ++age) {
      if (age <= passed) {
        u[-age] = x[-age];
      } else if (p_.has_history(sequence)) {
        const int64_t position = p_.state_position(sequence, age - passed);
        u[-age] =
            static_cast<const T*>(state.data)[offset_of(state, sequence.slot, channel, position)];
      } else {
        u[-age] = T{};
      }
    }
    const int64_t left = sequence.end - token;
    for (int64_t i = 0; i < pair_lanes(); i += static_cast<int64_t>(hn::Lanes(d))) {
      const auto count = static_cast<size_t>(std::min(left - i, pair_lanes()));
      hn::StoreU(i < left ? hn::LoadN(d, x + i, count) : hn::Zero(d), d, u + i);
    }
    return sum(filter, u - history_, z, pair_lanes());
  }

  const ConvProblem& p_;
  Tiles tiles_;
  float* const filter_;
  Epilogue epilogue_;
  const int64_t history_;
  const bool stream_;
};

}  // namespace

bool suits_lines(const ConvProblem& p) {
  const auto dense_in_time = [](const Tensor& t) { return !t.present() || t.strides[1] == 1; };
  return p.x.rows() / p.sequences() >= kShortestLine && dense_in_time(p.x) && dense_in_time(p.y) &&
         dense_in_time(p.residual) && !p.seq_idx.present() && !p.cache_seqlens.present() &&
         (!p.initial_state.present() || p.initial_state.dtype == p.x.dtype);
}

void convolve_lines(const ConvProblem& p, const Launch& launch) {
  const TileSizes sizes(p.taps());
  const bool stream = launch.streams(p.y.size() * size_of(p.y.dtype));
  const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    with_dtype(p.x.dtype, [&]<DType kType>() HWY_ATTR {
      Lines<kType>(p, sizes, launch.worker_scratch(worker), stream).run(begin, end);
    });
  };
  for_each_range(launch, p.x.shape[0] * p.channels(), p.tokens() * forward_cost(p), work);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
