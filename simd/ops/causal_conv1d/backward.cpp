// The backward convolution. Its sums are chains along the tokens, so vectors always run along the
// channels, and the layout [B, D, T] is transposed a tile at a time.

#include <algorithm>
#include <cstring>
#include <utility>

#include "simd/math/logistic/table.hpp"
#include "simd/ops/causal_conv1d/gradients.hpp"
#include "simd/ops/causal_conv1d/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = CausalConv1dBackwardArgs;

/// What a tile takes of each channel in [B, D, T].
constexpr int64_t kLineBytes = 256;
constexpr int64_t kWaveChunks = 32;

/// With narrower vectors, or in float32, separate passes are as fast as `differentiate_run`.
bool has_inner_runs(DType dtype) { return lanes() == kMaxLanes && k16BitFloats.has(dtype); }

/// How the work is cut up. A task is one chunk of tokens across a band of blocks of channels.
/// Chunks are summed a wave at a time, which bounds the memory for their partial sums.
struct Plan {
  TileSizes sizes;
  bool time_major;
  int64_t channels;  // Of a block.
  int64_t rows;      // Of a tile.
  int64_t blocks;
  int64_t band_blocks;  // At most.
  int64_t row_chunks;
  int64_t wave;
  int64_t block_sums;  // The floats of one block's d_weight and d_bias.

  explicit Plan(const Args& a) : sizes(a.weight.shape[0]), time_major(is_time_major(a.x)) {
    const int64_t width = a.x.shape[2];
    // A worker goes through a page of each of x's rows in memory while it prefetches the next
    // rows: a band's width in [B, T, D], a wave's length in [B, D, T]. More overflows L2.
    const int64_t page = kPageBytes / size_of(a.x.dtype);
    const int64_t block_channels = has_inner_runs(a.x.dtype) ? 256 : 128;
    const int64_t widest = time_major ? kMaxPairLanes : block_channels;
    channels = std::min({widest, sizes.channels, round_up(width, kMaxPairLanes)});
    rows = channels <= kMaxPairLanes ? kLineBytes / size_of(a.x.dtype) : kConvRunTokens;
    blocks = width == 0 ? 0 : ceil_div(width, channels);
    band_blocks = time_major || sizes.taps > 8 ? 1 : page / block_channels;
    row_chunks = ceil_div(a.x.shape[1], kConvChunkTokens);
    wave = time_major ? page / kConvChunkTokens : kWaveChunks;
    wave = std::clamp<int64_t>(a.x.shape[0] * row_chunks, 1, wave);
    block_sums = (sizes.taps + 1) * channels;
  }

  /// What a worker keeps for each block of a band: the filter, the sums of a run, and W - 1 of g.
  int64_t block_floats() const { return (3 * sizes.taps + 2) * channels; }
};

/// For each block the totals, and then the sums of each chunk in a wave.
float* take_sums(Carver<>& carver, const Plan& plan) {
  return carver.take(1 + plan.wave, plan.blocks * plan.block_sums);
}

/// A worker's buffers beyond its tiles.
struct BackwardSpace {
  Carver<>& carver;
  const Plan& plan;
  float* const g = carver.take(plan.sizes.tile);
  float* const zeros = carver.take(2, plan.channels);  // A row of +0, then one of -0.
  float* const band = carver.take(plan.band_blocks, plan.block_floats());
};

class Backward {
 public:
  Backward(const Args& args, const ConvProblem& p, const Plan& plan, const uint32_t* table,
           bool stream, std::byte* scratch)
      : a_(args),
        p_(p),
        plan_(plan),
        tiles_(p, plan.sizes, scratch),
        table_(table),
        history_(p.taps() - 1),
        stream_(stream),
        space_{tiles_.carver, plan} {
    std::fill_n(space_.zeros, plan.channels, 0.0F);
    std::fill_n(space_.zeros + plan.channels, plan.channels, -0.0F);
  }

  void load_band(int64_t first_block, int64_t blocks) {
    first_block_ = first_block;
    blocks_ = blocks;
    for (int64_t block = 0; block < blocks; ++block) {
      select(block);
      tiles_.load_filter(filter_, p_.x.dtype);
    }
  }

  /// Writes the band's dx and d_residual for some whole chunks of a row, and their sums.
  void run_chunks(int64_t row, int64_t begin, int64_t end, float* sums) {
    const int64_t first = first_block_ * plan_.channels;
    const int64_t width = blocks_ * plan_.channels;
    if (plan_.time_major) aim(row, begin, first + width, end - begin, width);
    for_each_segment(
        p_, row, begin, end, [&](const ConvSequence& sequence, int64_t from, int64_t to) HWY_ATTR {
          for (int64_t token = from, stop = 0; token < to; token = stop) {
            stop = std::min(to, (token / plan_.rows + 1) * plan_.rows);
            if (!plan_.time_major) aim(row, stop + history_, first, plan_.rows, width);
            const int64_t chunk = (token - begin) / kConvChunkTokens;
            for (int64_t block = 0; block < blocks_; ++block) {
              if (blocks_ > 1) {
                select(block);
                tiles_.use_filter(filter_);
              }
              float* const own =
                  sums + (chunk * plan_.blocks + first_block_ + block) * plan_.block_sums;
              if (token == from) held_ = Held::nothing;
              if (token > from && try_inner_tile(sequence, token, stop, own)) continue;
              run_tile(sequence, token, stop, token > from, own);
            }
          }
        });
  }

  /// For a band of one block.
  void write_state_gradient(const ConvSequence& sequence) {
    const Tensor& state = a_.d_initial_state;
    for (int64_t position = 0; position < state.width(); position += plan_.rows) {
      const int64_t rows = std::min(plan_.rows, state.width() - position);
      const int64_t begin = sequence.begin - state.width() + position;
      const int64_t reached = std::min(begin + rows + history_, sequence.end);
      tiles_.clear(space_.g, rows + history_);
      if (reached > sequence.begin) {
        tiles_.load_inputs(sequence, sequence.begin - history_, reached, tiles_.u);
        find_gradients(sequence, sequence.begin, reached, tiles_.u,
                       space_.g + (sequence.begin - begin) * tiles_.pitch());
      }
      sum_gradients(sequence, begin, begin + rows);
      tiles_.store(tiles_.z, state_grid(state, sequence.slot, position, tiles_.first()), rows);
    }
  }

 private:
  void select(int64_t block) {
    const int64_t first = (first_block_ + block) * plan_.channels;
    tiles_.select(first, std::min(plan_.channels, p_.channels() - first));
    filter_ = space_.band + block * plan_.block_floats();
    run_ = filter_ + (p_.taps() + 2) * plan_.channels;
    kept_g_ = run_ + plan_.block_sums;
  }

  void aim(int64_t row, int64_t token, int64_t channel, int64_t tokens, int64_t channels) {
    tiles_.lookahead = look_ahead(p_.x, row, token, channel, tokens, channels);
    next_dy_ = look_ahead(a_.dy, row, token, channel, tokens, channels);
  }

  /// The tiles u and g begin W - 1 tokens before `begin` and at it, and both reach W - 1 tokens
  /// beyond `end`. A tile that `continues` another takes over the g that they share, and where the
  /// band is one block the inputs too.
  void run_tile(const ConvSequence& sequence, int64_t begin, int64_t end, bool continues,
                float* sums) {
    const int64_t pitch = tiles_.pitch();
    const auto history_bytes = static_cast<size_t>(history_ * pitch) * sizeof(float);
    const int64_t ready = continues ? std::min(begin + history_, sequence.end) : begin;
    const int64_t reached = std::min(end + history_, sequence.end);
    float* u = tiles_.u;
    const int64_t missing = held_ == Held::widened ? ready : begin - history_;
    tiles_.load_inputs(sequence, missing, reached, u + (missing - begin + history_) * pitch);
    if (continues) std::memcpy(space_.g, kept_g_, history_bytes);
    if (ready < reached) {
      find_gradients(sequence, ready, reached, u + (ready - begin) * pitch,
                     space_.g + (ready - begin) * pitch);
    }
    tiles_.clear(space_.g + (reached - begin) * pitch, end + history_ - reached);
    write_input_gradients(sequence, begin, end);
    add_parameter_terms(sequence, begin, end, sums);
    std::memcpy(kept_g_, space_.g + (end - begin) * pitch, history_bytes);
    held_ = blocks_ == 1 ? Held::widened : Held::nothing;
    if (blocks_ == 1) std::memmove(u, u + (end - begin) * pitch, 2 * history_bytes);
  }

  bool is_inner(const ConvSequence& sequence, int64_t begin, int64_t end) const {
    if (!has_inner_runs(p_.x.dtype)) return false;
    const int64_t margin =
        std::max(history_, a_.d_final_state.present() ? a_.d_final_state.width() : 0);
    return p_.activation == Activation::silu && table_ != nullptr && tiles_.filter.is_short() &&
           !tiles_.tiny_filter && (begin | end) % kConvRunTokens == 0 &&
           begin - history_ >= sequence.begin && end + margin <= sequence.end &&
           tiles_.is_unmasked(sequence, begin - history_, end + margin);
  }

  /// The inputs that an inner tile reaches, with a step of 1.
  Grid inner_inputs(const ConvSequence& sequence, int64_t begin, int64_t rows) {
    const Grid x = tiles_.tokens(p_.x, sequence, begin - history_);
    const int64_t ready = std::exchange(held_, Held::nothing) == Held::raw ? 2 * history_ : 0;
    if (tiles_.is_direct(x)) return x;
    const Grid copied = tiles_.dense(tiles_.u, x.dtype);
    if (ready == 0 && tiles_.count() < tiles_.pitch())
      tiles_.clear(tiles_.u, plan_.rows + 2 * history_);
    copy_grid(x.at(ready), copied.at(ready), rows + 2 * history_ - ready, tiles_.count());
    return copied;
  }

  /// `run_tile` for one that continues another, where `differentiate_run` serves.
  bool try_inner_tile(const ConvSequence& sequence, int64_t begin, int64_t end, float* chunk) {
    if (!is_inner(sequence, begin, end)) return false;
    const int64_t rows = end - begin;
    const Grid x = inner_inputs(sequence, begin, rows);
    if (p_.order == Order::bias_first && has_tiny(x, rows + 2 * history_, tiles_.pitch()))
      return false;
    const Grid dy = tiles_.fetch(tiles_.tokens(a_.dy, sequence, begin + history_), rows);
    const Grid dx = tiles_.tokens(a_.dx, sequence, begin);
    const Grid to = tiles_.is_direct(dx) && !stream_ ? dx : tiles_.dense(tiles_.staged, dx.dtype);
    for (int64_t row = 0; row < rows; row += kConvRunTokens) {
      const RunSums sums{run_, chunk, tiles_.pitch(),
                         true, true,  (begin + row) % kConvChunkTokens == 0};
      differentiate_run(p_, tiles_.filter, table_,
                        {x.at(row), dy.at(row), to.at(row), kept_g_, sums}, tiles_.lookahead,
                        next_dy_);
    }
    if (to.data != dx.data) tiles_.put(to, dx, rows, stream_);
    write_residual_gradients(sequence, begin, end);
    if (blocks_ == 1 && x.data == tiles_.u) {
      copy(x.row(rows), x.row(0), 2 * history_ * tiles_.pitch());
      held_ = Held::raw;
    }
    return true;
  }

  /// g for the tokens [begin, end), from inputs that begin with their history.
  void find_gradients(const ConvSequence& sequence, int64_t begin, int64_t end, float* inputs,
                      float* g) {
    if (p_.activation != Activation::identity) tiles_.sum_inputs(sequence, begin, end, inputs);
    const Grid dy = tiles_.fetch(tiles_.tokens(a_.dy, sequence, begin), end - begin);
    differentiate(p_, table_, tiles_.z, dy, g, end - begin, tiles_.pitch(), next_dy_);
    if (p_.seq_idx.present()) clear_padding_rows(sequence, begin, end, g);
  }

  void clear_padding_rows(const ConvSequence& sequence, int64_t begin, int64_t end,
                          float* tile) const {
    for (int64_t token = begin; token < end; ++token) {
      if (p_.ids().is_padding(sequence, token))
        tiles_.clear(tile + (token - begin) * tiles_.pitch(), 1);
    }
  }

  /// du, into the tile z: the filter reversed, along g.
  void sum_gradients(const ConvSequence& sequence, int64_t begin, int64_t end) {
    const int64_t pitch = tiles_.pitch();
    const Filter reversed{filter_ + history_ * pitch, -pitch, p_.taps(), space_.zeros,
                          space_.zeros + plan_.channels};
    tiles_.sum(reversed, sequence, begin, end, space_.g, 0, false, tiles_.z);
    if (p_.seq_idx.present()) clear_padding_rows(sequence, begin, end, tiles_.z);
    if (a_.d_final_state.present()) add_state_gradient(sequence, begin, end);
  }

  /// Adds d_final_state to du, for the tokens that the final state keeps.
  void add_state_gradient(const ConvSequence& sequence, int64_t begin, int64_t end) {
    if (trimmed_.slot != sequence.slot) trimmed_ = p_.ids().trimmed(sequence);
    const Tensor& state = a_.d_final_state;
    const int64_t pitch = tiles_.pitch();
    const int64_t oldest = trimmed_.end - state.width();
    const int64_t from = std::max(begin, oldest);
    const int64_t to = std::min(end, trimmed_.end);
    if (from >= to) return;
    tiles_.load(state_grid(state, sequence.slot, from - oldest, tiles_.first()), to - from,
                tiles_.staged);
    for (int64_t token = from; token < to; ++token) {
      if (!p_.ids().keeps(trimmed_, token)) continue;
      add_floats(tiles_.staged + (token - from) * pitch, tiles_.z + (token - begin) * pitch, pitch);
    }
  }

  void write_input_gradients(const ConvSequence& sequence, int64_t begin, int64_t end) {
    sum_gradients(sequence, begin, end);
    tiles_.store(tiles_.z, tiles_.tokens(a_.dx, sequence, begin), end - begin, stream_);
    write_residual_gradients(sequence, begin, end);
  }

  void write_residual_gradients(const ConvSequence& sequence, int64_t begin, int64_t end) const {
    if (!a_.d_residual.present()) return;
    copy_grid(tiles_.tokens(a_.dy, sequence, begin), tiles_.tokens(a_.d_residual, sequence, begin),
              end - begin, tiles_.count());
    if (p_.seq_idx.present()) tiles_.clear_padding(a_.d_residual, sequence, begin, end);
  }

  void add_parameter_terms(const ConvSequence& sequence, int64_t begin, int64_t end, float* chunk) {
    const int64_t pitch = tiles_.pitch();
    const bool wanted = a_.d_weight.present() || a_.d_bias.present();
    // Of a tile's steps through x, each filter takes a quarter and `add_terms` half.
    const int64_t taken = !tiles_.filter.is_short()
                              ? 0
                              : (p_.activation == Activation::identity ? 1 : 2) + (wanted ? 2 : 0);
    for (int64_t i = 0; i < (end - begin) * pitch * (4 - taken) / 4; i += pair_lanes())
      tiles_.lookahead.step();
    if (!wanted) return;
    for (int64_t from = begin; from < end;) {
      const int64_t to = std::min(end, (from / kConvRunTokens + 1) * kConvRunTokens);
      const RunSums sums{run_,
                         chunk,
                         pitch,
                         from % kConvRunTokens == 0,
                         to % kConvRunTokens == 0 || to == p_.tokens(),
                         from % kConvChunkTokens < kConvRunTokens};
      const float* g = space_.g + (from - begin) * pitch;
      const float* u = tiles_.u + (from - begin) * pitch;
      if (tiles_.filter.is_short() && tiles_.is_unmasked(sequence, from - history_, to)) {
        add_terms(g, u, p_.taps(), to - from, sums, tiles_.lookahead);
      } else {
        const float* inputs[kConvRunTokens];
        for (int64_t tap = 0; tap <= history_; ++tap) {
          for (int64_t row = 0; row < to - from; ++row) {
            inputs[row] = tiles_.visible(sequence, from + row, from + row - history_ + tap,
                                         u + (row + tap) * pitch);
          }
          add_terms_of_tap(g, inputs, tap, to - from, sums);
        }
        add_terms_of_tap(g, nullptr, p_.taps(), to - from, sums);
      }
      from = to;
    }
  }

  const Args& a_;
  const ConvProblem& p_;
  const Plan& plan_;
  Tiles tiles_;
  const uint32_t* const table_;
  const int64_t history_;
  const bool stream_;
  const BackwardSpace space_;
  int64_t first_block_ = 0;
  int64_t blocks_ = 0;
  // The selected block's part of the band's memory.
  float* filter_ = nullptr;
  float* run_ = nullptr;
  float* kept_g_ = nullptr;

  /// In what form the tile u begins with the inputs that the next tile shares with the last.
  enum class Held : uint8_t { nothing, widened, raw };
  Held held_ = Held::nothing;
  ConvSequence trimmed_{.slot = -1};  // Of the sequence in hand: finding its end takes a search.
  Lookahead next_dy_;
};

/// SiLU's gradient rounds z before its sigmoid, so a 16-bit call can look that up. A tiny call
/// would not repay the making of a table.
const uint32_t* table_for(const ConvProblem& p) {
  const bool suits = p.activation == Activation::silu && k16BitFloats.has(p.x.dtype);
  return suits && p.x.size() >= 1024 ? sigmoid_table(p.x.dtype, p.math) : nullptr;
}

class Waves {
 public:
  Waves(const Args& args, const Launch& launch)
      : a_(args), launch_(launch), p_(problem_of(args)), plan_(args), table_(table_for(p_)) {
    Carver carver(launch.shared_scratch);
    sums_ = take_sums(carver, plan_);
  }

  void run() const {
    const int64_t chunks = p_.x.shape[0] * plan_.row_chunks;
    for (int64_t first = 0; first == 0 || first < chunks; first += plan_.wave) {
      const int64_t count = std::min(plan_.wave, chunks - first);
      if (count > 0) run_wave(first, count);
      if (a_.d_weight.present() || a_.d_bias.present())
        add_wave(count, first == 0, first + count == chunks);
    }
    if (a_.d_initial_state.size() > 0) write_state_gradients();
  }

 private:
  /// Place 0 holds the totals, and the others the wave's chunks.
  float* sums_at(int64_t place, int64_t block = 0) const {
    return sums_ + (place * plan_.blocks + block) * plan_.block_sums;
  }
  /// Of a token of one block, as in Launch::workers_for.
  int64_t token_cost() const { return plan_.channels * (forward_cost(p_) + 2 * p_.taps()); }

  void run_wave(int64_t first_chunk, int64_t chunks) const {
    const bool stream = launch_.streams(a_.dx.size() * size_of(a_.dx.dtype));
    // Narrower bands where there are too few chunks for the threads.
    const int64_t bands = std::max(ceil_div(plan_.blocks, plan_.band_blocks),
                                   std::min(plan_.blocks, ceil_div(launch_.threads, chunks)));
    const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
      Backward backward(a_, p_, plan_, table_, stream, launch_.worker_scratch(worker));
      for (int64_t task = begin, count = 0; task < end; task += count) {
        const int64_t band = task / chunks;
        const int64_t place = task % chunks;
        const int64_t first_block = band * plan_.blocks / bands;
        if (task == begin || place == 0)
          backward.load_band(first_block, (band + 1) * plan_.blocks / bands - first_block);
        const int64_t row = (first_chunk + place) / plan_.row_chunks;
        const int64_t chunk = (first_chunk + place) % plan_.row_chunks;
        count = std::min({end - task, chunks - place, plan_.row_chunks - chunk});
        backward.run_chunks(row, chunk * kConvChunkTokens,
                            std::min((chunk + count) * kConvChunkTokens, p_.tokens()),
                            sums_at(1 + place));
      }
      if (stream) hwy::FlushStream();
    };
    const int64_t cost =
        std::min(p_.tokens(), kConvChunkTokens) * token_cost() * plan_.blocks / bands;
    for_each_range(launch_, bands * chunks, cost, work);
  }

  /// Adds a wave's sums to the totals, and after the last wave stores them.
  void add_wave(int64_t chunks, bool is_first, bool is_last) const {
    const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
      Tiles tiles(p_, plan_.sizes, launch_.worker_scratch(worker));
      for (int64_t block = begin; block < end; ++block) {
        const int64_t first = block * plan_.channels;
        tiles.select(first, std::min(plan_.channels, p_.channels() - first));
        float* totals = sums_at(0, block);
        if (is_first) tiles.clear(totals, p_.taps() + 1);
        for (int64_t place = 1; place <= chunks; ++place) {
          add_floats(sums_at(place, block), totals, (p_.taps() + 1) * tiles.pitch());
        }
        if (is_last && a_.d_weight.present())
          tiles.store(totals, parameter_grid(a_.d_weight, first), p_.taps());
        if (is_last && a_.d_bias.present())
          tiles.store(totals + p_.taps() * tiles.pitch(), parameter_grid(a_.d_bias, first), 1);
      }
    };
    for_each_range(launch_, plan_.blocks, 4 * (chunks + 1) * plan_.block_sums, work);
  }

  void write_state_gradients() const {
    const int64_t sequences = p_.sequences();
    const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
      Backward backward(a_, p_, plan_, table_, false, launch_.worker_scratch(worker));
      for (int64_t task = begin; task < end; ++task) {
        if (task == begin || task % sequences == 0) backward.load_band(task / sequences, 1);
        backward.write_state_gradient(p_.sequence(task % sequences));
      }
    };
    for_each_range(launch_, plan_.blocks * sequences, a_.d_initial_state.width() * token_cost(),
                   work);
  }

  const Args& a_;
  const Launch& launch_;
  const ConvProblem p_;
  const Plan plan_;
  const uint32_t* const table_;
  float* sums_;
};

}  // namespace

void run(const Args& args, const Launch& launch) {
  if (args.x.shape[2] > 0) Waves(args, launch).run();
}

Scratch scratch(const CausalConv1dBackwardArgs& args) {
  const Plan plan(args);
  Carver shared(nullptr);
  take_sums(shared, plan);
  TileSpace tiles{plan.sizes, nullptr};
  [[maybe_unused]] const BackwardSpace own{tiles.carver, plan};
  return {shared.bytes(), tiles.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
