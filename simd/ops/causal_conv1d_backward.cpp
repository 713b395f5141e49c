// The backward convolution. Its sums are chains along the tokens, so vectors always run along the
// channels, and the layout [B, D, T] is transposed a tile at a time.

#include <hwy/cache_control.h>

#include <cstring>

#include "simd/ops/causal_conv1d_gradients.hpp"
#include "simd/ops/causal_conv1d_tiles.hpp"

namespace lastbit::detail::simd {
namespace {

using Args = CausalConv1dBackwardArgs;

/// Chunks are summed this many at a time, which bounds the memory for their partial sums.
constexpr int64_t kWaveChunks = 16;

/// A task is one chunk of tokens of one block of channels.
struct Plan {
  TileSizes sizes;
  int64_t channels;  // Of a block.
  int64_t rows;      // Of a tile.
  int64_t blocks;
  int64_t block_sums;  // The floats of one block's d_weight and d_bias.
  int64_t table_floats;

  explicit Plan(const Args& a) : sizes(a.weight.shape[0]) {
    const int64_t width = a.x.shape[2];
    channels = std::min({is_time_major(a.x) ? kMaxBlock : int64_t{128}, sizes.channels,
                         round_up(width, kMaxBlock)});
    rows = is_time_major(a.x) ? kTileArea / kMaxBlock : 16;
    blocks = width == 0 ? 0 : ceil_div(width, channels);
    block_sums = (sizes.taps + 1) * channels;
    table_floats =
        a.activation == Activation::silu && a.x.dtype != DType::f32 ? kSigmoidTableSize : 0;
  }

  /// The table, the totals, and the sums of each chunk in a wave.
  int64_t shared_floats() const { return table_floats + (1 + kWaveChunks) * blocks * block_sums; }
  /// The tile of g, the filter, the sums of a run, and the rows of +0 and -0.
  int64_t worker_floats() const { return sizes.tile + sizes.filter + block_sums + 2 * channels; }
};

}  // namespace
}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// Asks for a rectangle of a tensor a few lines at a time, in between the arithmetic.
class Prefetcher {
 public:
  void aim(const Grid& grid, int64_t rows, int64_t columns) {
    const int64_t element = size_of(grid.dtype);
    const bool along_rows = grid.step == 1;
    next_ = static_cast<const std::byte*>(grid.data);
    runs_ = along_rows ? rows : (grid.row_step == 1 ? columns : 0);
    run_bytes_ = (along_rows ? columns : rows) * element;
    run_step_ = (along_rows ? grid.row_step : grid.step) * element;
    run_ = 0;
    credit_ = 0;
  }

  void advance(int64_t bytes) {
    for (credit_ += bytes; credit_ > 0 && run_ < runs_; credit_ -= run_bytes_, ++run_) {
      const std::byte* run = next_ + run_ * run_step_;
      for (int64_t i = 0; i < run_bytes_; i += kCacheLine) __builtin_prefetch(run + i, 0, 2);
      __builtin_prefetch(run + run_bytes_ - 1, 0, 2);
    }
  }

 private:
  const std::byte* next_ = nullptr;
  int64_t run_ = 0;
  int64_t runs_ = 0;
  int64_t run_bytes_ = 0;
  int64_t run_step_ = 0;
  int64_t credit_ = 0;
};

class Backward {
 public:
  Backward(const Args& args, const ConvProblem& p, const Plan& plan, const float* table,
           bool stream, std::byte* scratch)
      : a_(args),
        p_(p),
        plan_(plan),
        tiles_(p, plan.sizes, scratch),
        derivative_{p.x.dtype, p.activation, p.math, table},
        history_(p.taps() - 1),
        stream_(stream),
        g_(tiles_.extra),
        filter_(g_ + plan.sizes.tile),
        run_(filter_ + plan.sizes.filter),
        zeros_(run_ + plan.block_sums) {
    std::fill_n(zeros_, plan.channels, 0.0F);
    std::fill_n(zeros_ + plan.channels, plan.channels, -0.0F);
  }

  void select(int64_t block) {
    const int64_t first = block * plan_.channels;
    tiles_.select(first, std::min(plan_.channels, p_.channels() - first));
    tiles_.load_filter(filter_, p_.x.dtype);
  }

  /// Writes dx and d_residual for a chunk, and its sums.
  void run_chunk(int64_t row, int64_t begin, float* sums) {
    tiles_.clear(sums, p_.taps() + 1);
    for_each_segment(p_, row, begin, std::min(begin + kConvChunkTokens, p_.tokens()),
                     [&](const ConvSequence& sequence, int64_t from, int64_t to)
                         HWY_ATTR { run_segment(sequence, from, to, sums); });
  }

  void write_state_gradient(const ConvSequence& sequence) {
    const Tensor& state = a_.d_initial_state;
    for (int64_t position = 0; position < state.width(); position += plan_.rows) {
      const int64_t rows = std::min(plan_.rows, state.width() - position);
      const int64_t begin = sequence.begin - state.width() + position;
      const int64_t reached = std::min(begin + rows + history_, sequence.end);
      tiles_.clear(g_, rows + history_);
      if (reached > sequence.begin) {
        tiles_.load_inputs(sequence, sequence.begin - history_, reached, tiles_.u);
        find_gradients(sequence, sequence.begin, reached, tiles_.u,
                       g_ + (sequence.begin - begin) * tiles_.pitch());
      }
      sum_gradients(sequence, begin, begin + rows);
      tiles_.store(tiles_.z, state_grid(state, sequence.slot, position, tiles_.first()), rows);
    }
  }

 private:
  /// The tiles u and g begin W - 1 tokens before `begin` and at it, and both reach W - 1 tokens
  /// beyond the tile's own. What the next tile shares with this one slides to the front.
  void run_segment(const ConvSequence& sequence, int64_t begin, int64_t end, float* sums) {
    const int64_t pitch = tiles_.pitch();
    float* u = tiles_.u;
    tiles_.load_inputs(sequence, begin - history_, begin, u);
    for (int64_t ready = begin;;) {
      const int64_t stop = std::min(end, (begin / plan_.rows + 1) * plan_.rows);
      const int64_t reached = std::min(stop + history_, sequence.end);
      aim_prefetch(sequence, stop, reached);
      if (ready < reached) {
        float* fresh = u + (ready - begin) * pitch;
        tiles_.load_inputs(sequence, ready, reached, fresh + history_ * pitch);
        find_gradients(sequence, ready, reached, fresh, g_ + (ready - begin) * pitch);
      }
      tiles_.clear(g_ + (reached - begin) * pitch, stop + history_ - reached);
      write_input_gradients(sequence, begin, stop);
      if (a_.d_weight.present() || a_.d_bias.present())
        add_parameter_terms(sequence, begin, stop, sums);
      if (stop == end) return;
      const auto bytes = static_cast<size_t>(history_ * pitch) * sizeof(float);
      std::memmove(u, u + (stop - begin) * pitch, 2 * bytes);
      std::memmove(g_, g_ + (stop - begin) * pitch, bytes);
      begin = stop;
      ready = reached;
    }
  }

  void aim_prefetch(const ConvSequence& sequence, int64_t stop, int64_t reached) {
    int64_t channel = tiles_.first();
    if (stop % kConvChunkTokens == 0 && !is_time_major(p_.x)) {
      reached = stop - kConvChunkTokens;
      channel += plan_.channels;
    }
    const int64_t rows = std::min(plan_.rows, p_.tokens() - reached);
    const int64_t columns = std::min(plan_.channels, p_.channels() - channel);
    if (rows <= 0 || columns <= 0) return;
    next_x_.aim(token_grid(p_.x, sequence.row, reached, channel), rows, columns);
    next_dy_.aim(token_grid(a_.dy, sequence.row, reached, channel), rows, columns);
  }

  /// g for the tokens [begin, end), from inputs that begin with their history.
  void find_gradients(const ConvSequence& sequence, int64_t begin, int64_t end, float* inputs,
                      float* g) {
    const int64_t pitch = tiles_.pitch();
    const Grid dy = tiles_.fetch(tiles_.tokens(a_.dy, sequence, begin), end - begin);
    const int64_t group = std::max<int64_t>(kRowGroup, 512 / pitch);
    for (int64_t token = begin; token < end; token += group) {
      const int64_t rows = std::min(group, end - token);
      const int64_t done = token - begin;
      if (p_.activation != Activation::identity)
        tiles_.sum_inputs(sequence, token, token + rows, inputs + done * pitch);
      const int64_t together = dy.row_step == pitch ? rows : 1;
      for (int64_t row = 0; row < rows; row += together) {
        next_x_.advance(together * pitch * size_of(dy.dtype));
        next_dy_.advance(together * pitch * size_of(dy.dtype));
        differentiate(derivative_, tiles_.z + row * pitch, dy.at(done + row).data,
                      g + (done + row) * pitch, together * pitch);
      }
    }
    if (p_.seq_idx.present()) clear_padding_rows(sequence, begin, end, g);
  }

  void clear_padding_rows(const ConvSequence& sequence, int64_t begin, int64_t end,
                          float* tile) const {
    for (int64_t token = begin; token < end; ++token) {
      if (p_.is_padding(sequence, token)) tiles_.clear(tile + (token - begin) * tiles_.pitch(), 1);
    }
  }

  /// du, into the tile z: the filter reversed, along g.
  void sum_gradients(const ConvSequence& sequence, int64_t begin, int64_t end) const {
    const int64_t pitch = tiles_.pitch();
    const Filter reversed{filter_ + history_ * pitch, -pitch, p_.taps(), zeros_,
                          zeros_ + plan_.channels};
    tiles_.sum(reversed, sequence, begin, end, g_, 0, false, tiles_.z);
    const Tensor& state = a_.d_final_state;
    const int64_t oldest = sequence.end - state.width();
    const int64_t from = std::max(begin, oldest);
    if (!state.present() || from >= end) return;
    tiles_.load(state_grid(state, sequence.slot, from - oldest, tiles_.first()), end - from,
                tiles_.staged);
    add_floats(tiles_.staged, tiles_.z + (from - begin) * pitch, (end - from) * pitch);
  }

  void write_input_gradients(const ConvSequence& sequence, int64_t begin, int64_t end) const {
    sum_gradients(sequence, begin, end);
    if (p_.seq_idx.present()) clear_padding_rows(sequence, begin, end, tiles_.z);
    tiles_.store(tiles_.z, tiles_.tokens(a_.dx, sequence, begin), end - begin, stream_);
    if (!a_.d_residual.present()) return;
    copy_grid(tiles_.tokens(a_.dy, sequence, begin), tiles_.tokens(a_.d_residual, sequence, begin),
              end - begin, tiles_.count());
    if (p_.seq_idx.present()) tiles_.clear_padding(a_.d_residual, sequence, begin, end);
  }

  void add_parameter_terms(const ConvSequence& sequence, int64_t begin, int64_t end,
                           float* chunk) const {
    const int64_t pitch = tiles_.pitch();
    for (int64_t from = begin; from < end;) {
      const int64_t to = std::min(end, (from / kConvRunTokens + 1) * kConvRunTokens);
      const RunSums sums{run_, chunk, pitch, from % kConvRunTokens == 0,
                         to % kConvRunTokens == 0 || to == p_.tokens()};
      const float* g = g_ + (from - begin) * pitch;
      const float* u = tiles_.u + (from - begin) * pitch;
      if (tiles_.filter.is_short() && tiles_.is_unmasked(sequence, from - history_, to)) {
        add_terms(g, u, p_.taps(), to - from, sums);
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
  const Derivative derivative_;
  const int64_t history_;
  const bool stream_;
  float* const g_;
  float* const filter_;
  float* const run_;
  float* const zeros_;
  Prefetcher next_x_;
  Prefetcher next_dy_;
};

/// Null where the table would cost more than it saves.
const float* make_table(const ConvProblem& p, const Plan& plan, const Launch& launch) {
  constexpr int64_t kPiece = 1024;
  if (plan.table_floats == 0 || p.x.size() < 2 * kSigmoidTableSize) return nullptr;
  auto* table = reinterpret_cast<float*>(launch.shared_scratch);
  for_each_index(launch, kSigmoidTableSize / kPiece, 10 * kPiece, [&](int64_t piece) HWY_ATTR {
    tabulate_sigmoid(p.x.dtype, p.math, piece * kPiece, (piece + 1) * kPiece, table);
  });
  return table;
}

}  // namespace

void run(const Args& args, const Launch& launch) {
  const ConvProblem p = problem_of(args);
  const Plan plan(args);
  const float* table = make_table(p, plan, launch);
  const bool stream = launch.streams(args.dx.size() * size_of(args.dx.dtype));
  const int64_t row_chunks = ceil_div(p.tokens(), kConvChunkTokens);
  const int64_t chunks = p.x.shape[0] * row_chunks;
  const int64_t token_cost = plan.channels * (3 * p.taps() + 4);
  // Place 0 holds a block's totals, and the others the wave's chunks.
  const auto sums_of = [&](int64_t block, int64_t place) {
    return reinterpret_cast<float*>(launch.shared_scratch) + plan.table_floats +
           (block * (1 + kWaveChunks) + place) * plan.block_sums;
  };

  for (int64_t wave = 0; wave == 0 || wave < chunks; wave += kWaveChunks) {
    const int64_t size = std::min(kWaveChunks, chunks - wave);
    for_each_range(launch, size * plan.blocks, std::min(p.tokens(), kConvChunkTokens) * token_cost,
                   [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                     Backward backward(args, p, plan, table, stream, launch.worker_scratch(worker));
                     const bool along_tokens = is_time_major(p.x) || p.tokens() < plan.rows;
                     for (int64_t task = begin; task < end; ++task) {
                       const int64_t block = along_tokens ? task / size : task % plan.blocks;
                       const int64_t place = along_tokens ? task % size : task / plan.blocks;
                       if (!along_tokens || task == begin || place == 0) backward.select(block);
                       backward.run_chunk((wave + place) / row_chunks,
                                          (wave + place) % row_chunks * kConvChunkTokens,
                                          sums_of(block, 1 + place));
                     }
                     if (stream) hwy::FlushStream();
                   });
    for_each_range(launch, plan.blocks, (size + 1) * plan.block_sums,
                   [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                     Tiles tiles(p, plan.sizes, launch.worker_scratch(worker));
                     for (int64_t block = begin; block < end; ++block) {
                       const int64_t first = block * plan.channels;
                       tiles.select(first, std::min(plan.channels, p.channels() - first));
                       float* totals = sums_of(block, 0);
                       if (wave == 0) tiles.clear(totals, p.taps() + 1);
                       for (int64_t place = 1; place <= size; ++place)
                         add_floats(sums_of(block, place), totals, (p.taps() + 1) * tiles.pitch());
                       if (wave + kWaveChunks < chunks) continue;
                       if (args.d_weight.present())
                         tiles.store(totals, parameter_grid(args.d_weight, first), p.taps());
                       if (args.d_bias.present())
                         tiles.store(totals + p.taps() * tiles.pitch(),
                                     parameter_grid(args.d_bias, first), 1);
                     }
                   });
  }

  if (args.d_initial_state.size() == 0) return;
  for_each_range(launch, plan.blocks * p.sequences(), args.d_initial_state.width() * token_cost,
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   Backward backward(args, p, plan, table, false, launch.worker_scratch(worker));
                   for (int64_t task = begin; task < end; ++task) {
                     if (task == begin || task % p.sequences() == 0)
                       backward.select(task / p.sequences());
                     backward.write_state_gradient(p.sequence(task % p.sequences()));
                   }
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const CausalConv1dBackwardArgs& args) {
  const Plan plan(args);
  return {static_cast<uint64_t>(plan.shared_floats()) * sizeof(float),
          plan.sizes.scratch(plan.worker_floats())};
}
#endif

LASTBIT_SIMD_DISPATCH(CausalConv1dBackwardArgs);

}  // namespace lastbit::detail::simd
