// The forward convolution, its states and its update, with vectors along the channels.

#include "simd/ops/causal_conv1d/forward.hpp"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// The blocks of channels whose filters a worker keeps, so that it can follow whole rows of x.
constexpr int64_t kBandBlocks = 8;

TileSizes sizes_of(const ConvProblem& p) { return TileSizes(p.weight.present() ? p.taps() : 1); }

float* take_filters(TileSpace& space) { return space.carver.take(kBandBlocks, space.sizes.filter); }

Scratch scratch_of(const ConvProblem& p) {
  const TileSizes sizes = sizes_of(p);
  TileSpace space{sizes, nullptr};
  if (p.weight.present()) take_filters(space);
  return {.per_worker = space.carver.bytes()};
}

/// How the outputs are cut up. A task is a group of one row's tokens, across a band of blocks.
struct Plan {
  int64_t channels;  // Of a block.
  int64_t rows;      // Of a tile.
  int64_t group;
  int64_t band;  // In channels.
  int64_t groups;
  bool stream;
  bool with_states;  // A task holds whole sequences, so it can write their states too.

  Plan(const ConvProblem& p, const TileSizes& sizes, const Launch& launch) {
    const int64_t wanted_rows = is_time_major(p.x) ? std::min<int64_t>(p.tokens(), 128) : kRowGroup;
    channels = std::min({sizes.channels, kTileArea / wanted_rows / kMaxPairLanes * kMaxPairLanes,
                         round_up(p.channels(), kMaxPairLanes)});
    rows = std::max(round_up(wanted_rows, kRowGroup),
                    kTileArea / 2 / channels / kRowGroup * kRowGroup);
    rows = std::min(rows, kTileArea / channels);
    group = std::max<int64_t>(rows, p.x.dtype == DType::f32 ? kRowGroup : 2 * kRowGroup);
    groups = ceil_div(p.tokens(), group);
    band = groups > 1 && !is_time_major(p.x) ? kBandBlocks * channels : channels;
    stream = launch.streams(p.y.size() * size_of(p.y.dtype));
    with_states = groups == 1 && !p.cu_seqlens.present();
  }
};

class Forward {
 public:
  Forward(const ConvProblem& p, const TileSizes& sizes, const Plan& plan, std::byte* scratch)
      : p_(p),
        plan_(plan),
        tiles_(p, sizes, scratch),
        filters_(take_filters(tiles_)),
        epilogue_(p) {}

  void run(int64_t begin, int64_t end) {
    const int64_t per_band = p_.x.shape[0] * plan_.groups;
    int64_t band = begin / per_band * plan_.band;
    int64_t row = begin % per_band / plan_.groups;
    int64_t token = begin % plan_.groups * plan_.group;
    bool loaded = false;
    for (int64_t task = begin; task < end; ++task) {
      const int64_t band_end = std::min(band + plan_.band, p_.channels());
      const bool last = token + plan_.group >= p_.tokens();
      lookahead_ = look_ahead(p_.x, last ? row + 1 : row, last ? 0 : token + plan_.group, band,
                              plan_.group, plan_.band);
      float* memory = filters_;
      for (int64_t first = band; first < band_end;
           first += plan_.channels, memory += tiles_.sizes.filter) {
        tiles_.select(first, std::min(plan_.channels, band_end - first));
        if (!loaded) {
          tiles_.load_filter(memory, p_.x.dtype);
        } else if (plan_.band > plan_.channels) {
          tiles_.use_filter(memory);
        }
        for_each_segment(p_, row, token, std::min(token + plan_.group, p_.tokens()),
                         [&](const ConvSequence& sequence, int64_t from, int64_t to)
                             HWY_ATTR { run_segment(sequence, from, to); });
      }
      loaded = true;
      token = last ? 0 : token + plan_.group;
      if (!last || ++row < p_.x.shape[0]) continue;
      row = 0;
      band += plan_.band;
      loaded = false;
    }
    finish();
  }

  /// Some channels of a row that holds one short sequence.
  void run_channels(int64_t row, int64_t begin, int64_t end) {
    for (int64_t first = begin; first < end; first += plan_.channels) {
      tiles_.select(first, std::min(plan_.channels, end - first));
      tiles_.load_filter(filters_, p_.x.dtype);
      run_segment(p_.sequence(row), 0, p_.tokens());
    }
    finish();
  }

 private:
  void finish() {
    epilogue_.settle();
    if (plan_.stream) hwy::FlushStream();
  }

  void run_segment(const ConvSequence& sequence, int64_t begin, int64_t end) {
    if (sequence.slot < 0) return tiles_.clear_padding(p_.y, sequence, begin, end);

    const int64_t history = p_.taps() - 1;
    const bool readable = tiles_.filter.is_short() && !tiles_.tiny_filter &&
                          tiles_.is_direct(tiles_.tokens(p_.x, sequence, begin));
    while (begin < end) {
      int64_t rows = std::min(plan_.rows, end - begin);
      const bool inside = begin - history >= sequence.begin;
      if (readable && rows > kRowGroup) rows = inside ? rows / kRowGroup * kRowGroup : kRowGroup;
      const bool unmasked = tiles_.is_unmasked(sequence, begin - history, begin + rows);
      bool flushed = false;
      if (!(readable && inside && unmasked && try_direct(sequence, begin, rows))) {
        tiles_.load_inputs(sequence, begin - history, begin + rows, tiles_.u);
        flushed = tiles_.sum_inputs(sequence, begin, begin + rows, tiles_.u);
      }
      write_outputs(sequence, begin, rows, flushed);
      if (!unmasked) {
        epilogue_.settle();
        tiles_.clear_padding(p_.y, sequence, begin, begin + rows);
      }
      begin += rows;
    }
    if (plan_.with_states && p_.final_state.present()) tiles_.write_state(sequence);
  }

  bool try_direct(const ConvSequence& sequence, int64_t begin, int64_t rows) const {
    const int64_t history = p_.taps() - 1;
    const Grid u = tiles_.tokens(p_.x, sequence, begin - history);
    if (rows % kRowGroup != 0 ||
        (p_.order == Order::bias_first && has_tiny(u, history + rows, tiles_.pitch())))
      return false;
    sum_rows(tiles_.filter, u, tiles_.z, rows, tiles_.pitch(), tiles_.lookahead);
    return true;
  }

  void write_outputs(const ConvSequence& sequence, int64_t begin, int64_t rows, bool flushed) {
    const Grid y = tiles_.tokens(p_.y, sequence, begin);
    const bool direct = tiles_.is_direct(y) && (!plan_.stream || is_aligned(y));
    const Grid to = direct ? y : tiles_.dense(tiles_.staged, y.dtype);
    const Grid residual = p_.residual.present()
                              ? tiles_.fetch(tiles_.tokens(p_.residual, sequence, begin), rows)
                              : to;
    epilogue_.write({tiles_.z, rows, tiles_.pitch(), to, residual, direct && plan_.stream, flushed},
                    lookahead_);
    if (direct) return;
    epilogue_.settle();
    tiles_.put(to, y, rows, plan_.stream);
  }

  const ConvProblem& p_;
  const Plan& plan_;
  Tiles tiles_;
  float* const filters_;
  Epilogue epilogue_;
  Lookahead lookahead_;
};

void step(const ConvProblem& p, const TileSizes& sizes, const Launch& launch) {
  if (suits_joined_step(p)) {
    return for_each_range(
        launch, p.x.shape[0], p.channels() * (forward_cost(p) + p.taps()),
        [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
          Epilogue epilogue(p);
          step_joined(p, begin, end, {sizes, launch.worker_scratch(worker)}, epilogue);
          epilogue.settle();
        });
  }
  const int64_t pieces = ceil_div(p.channels(), kStepChannels);
  const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    std::byte* scratch = launch.worker_scratch(worker);
    Epilogue epilogue(p);
    for (int64_t task = begin; task < end; ++task) {
      const int64_t row = task / pieces;
      const int64_t first = task % pieces * kStepChannels;
      const int64_t count = std::min(kStepChannels, p.channels() - first);
      if (try_step(p, row, first, count, reinterpret_cast<float*>(scratch), epilogue)) continue;
      Forward(p, sizes, Plan(p, sizes, launch), scratch).run_channels(row, first, first + count);
    }
    epilogue.settle();
  };
  for_each_range(launch, p.x.shape[0] * pieces,
                 std::min(kStepChannels, p.channels()) * (forward_cost(p) + p.taps()), work);
}

/// Returns whether it wrote the final states too.
bool write_outputs(const ConvProblem& p, const TileSizes& sizes, const Launch& launch) {
  if (p.y.size() == 0) return false;
  if (suits_step(p)) {
    step(p, sizes, launch);
    return true;
  }
  if (suits_lines(p)) {
    convolve_lines(p, launch);
    return false;
  }
  const Plan plan(p, sizes, launch);
  const int64_t tasks = ceil_div(p.channels(), plan.band) * p.x.shape[0] * plan.groups;
  const int64_t cost =
      std::min(plan.group, p.tokens() + 1) * std::min(plan.band, p.channels()) * forward_cost(p);
  for_each_range(launch, tasks, cost, [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    Forward(p, sizes, plan, launch.worker_scratch(worker)).run(begin, end);
  });
  return plan.with_states;
}

/// Where every state is just its row's last tokens.
bool try_copy_states(const ConvProblem& p, const Launch& launch) {
  const Tensor& state = p.final_state;
  const int64_t length = state.width();
  if (p.tokens() < length || p.cu_seqlens.present() || p.seq_idx.present() ||
      p.state_indices.present() || p.cache_seqlens.present() || p.channels() > kTileArea / length) {
    return false;
  }
  const auto work = [&](int64_t begin, int64_t end, int /*worker*/) HWY_ATTR {
    const Box from{token_grid(p.x, begin, p.tokens() - length, 0), p.x.strides[0]};
    copy_box(from, {state_grid(state, begin, 0, 0), state.strides[0]}, end - begin, length,
             p.channels());
  };
  for_each_range(launch, p.x.shape[0], 2 * p.channels() * length, work);
  return true;
}

void convolve(const ConvProblem& p, const Launch& launch) {
  const TileSizes sizes = sizes_of(p);
  if (write_outputs(p, sizes, launch) || p.final_state.size() == 0 || try_copy_states(p, launch))
    return;
  const int64_t blocks = ceil_div(p.channels(), sizes.channels);
  const int64_t cost = 4 * std::min(sizes.channels, p.channels()) * p.final_state.width();
  for_each_range(launch, p.sequences() * blocks, cost,
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   Tiles tiles(p, sizes, launch.worker_scratch(worker));
                   for (int64_t task = begin; task < end; ++task) {
                     const int64_t first = task % blocks * sizes.channels;
                     tiles.select(first, std::min(sizes.channels, p.channels() - first));
                     tiles.write_state(p.sequence(task / blocks));
                   }
                 });
}

}  // namespace

void run(const CausalConv1dArgs& args, const Launch& launch) { convolve(problem_of(args), launch); }
void run(const CausalConv1dStatesArgs& args, const Launch& launch) {
  convolve(problem_of(args), launch);
}
void run(const CausalConv1dUpdateArgs& args, const Launch& launch) {
  convolve(problem_of(args), launch);
}

Scratch scratch(const CausalConv1dArgs& args) { return scratch_of(problem_of(args)); }
Scratch scratch(const CausalConv1dStatesArgs& args) { return scratch_of(problem_of(args)); }
Scratch scratch(const CausalConv1dUpdateArgs& args) { return scratch_of(problem_of(args)); }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
