// The loop of the GPU orders (core/src/ops/attention/query.hpp) for a *tile*: some queries that
// read one key head. Its rows run through the group of heads, and then through the positions.

#include "simd/ops/attention/gpu_orders/tiles.hpp"

#include <algorithm>
#include <cstring>

#include "simd/ops/attention/gpu_orders/dots.hpp"
#include "simd/ops/attention/gpu_orders/row.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using attend::kRun;
using attend::Problem;
using attend::Query;
using attend::Recipe;
using attend::Span;
using attend::Terms;

static_assert(kRun % kMaxPairLanes == 0, "a row of whole runs has whole pairs");

/// Taller tiles would multiply more hidden keys along a causal triangle's edge.
constexpr int64_t kMostRows = 64;
/// Many splits or channels make a tile lower, so that its sums are about this many.
constexpr int64_t kTileSums = int64_t{1} << 17;

struct Plan {
  explicit Plan(const AttentionArgs& args)
      : p(args),
        r(args, p),
        query_pitch(round_up(p.depth(), kMaxPairLanes)),
        channel_pitch(round_up(p.channels(), kMaxPairLanes)),
        key_pitch(round_up(r.block, kRun)),
        rows(p.queries() * p.group),
        tile_rows(std::min(
            rows, std::clamp<int64_t>(kTileSums / (r.slots() * channel_pitch), 4, kMostRows))) {}

  Problem p;
  Recipe r;
  int64_t query_pitch;
  int64_t channel_pitch;
  int64_t key_pitch;
  int64_t rows;       // Of a key head.
  int64_t tile_rows;  // The most.
};

struct Buffers {
  const Plan& plan;
  Carver<> carver;
  Dots scores{plan.r, plan.tile_rows, plan.p.depth(), carver};
  Dots values{plan.r, plan.tile_rows, plan.r.block, carver};
  float* rows = carver.take(plan.tile_rows, std::max(plan.query_pitch, plan.key_pitch));
  float* products = carver.take(plan.tile_rows, plan.key_pitch);
  float* slots = carver.take(plan.tile_rows * plan.r.slots(), plan.channel_pitch);
  attend::Tally* tallies = carver.take<attend::Tally>(plan.tile_rows, plan.r.splits);
  float* line = carver.take(plan.channel_pitch);
  float* shown_values = carver.take(plan.r.block, pair_lanes());
};

class Tile {
 public:
  /// `head` counts the key heads through the batch.
  Tile(Buffers& buffers, int64_t head, Span rows)
      : buffers_(buffers),
        plan_(buffers.plan),
        p_(plan_.p),
        r_(plan_.r),
        b_(head / p_.k.shape[1]),
        g_(head % p_.k.shape[1]),
        rows_(rows.size()),
        slot_pitch_(rows_ * plan_.channel_pitch) {
    for (int64_t row = 0; row < rows_; ++row) {
      heads_[row] = g_ * p_.group + (rows.begin + row) % p_.group;
      positions_[row] = (rows.begin + row) / p_.group;
    }
  }

  void compute() {
    load_queries();
    fill_zeros(buffers_.slots, r_.slots() * slot_pitch_);
    const Span keys{query(0).span.begin, query(rows_ - 1).span.end};
    for (int split = 0; split < r_.splits; ++split) {
      std::fill_n(running_, rows_, attend::Running<>());
      const attend::Walk walk = r_.walk(split, p_.keys, keys);
      for (int64_t turn = 0; turn < walk.count; ++turn) add_block(walk[turn], r_.first_slot(split));
      for (int64_t row = 0; row < rows_; ++row) tallies(row)[split] = running_[row].tally(r_);
    }
    for (int64_t row = 0; row < rows_; ++row) store(row);
  }

 private:
  Query query(int64_t row) const { return {p_, r_, b_, heads_[row], positions_[row], g_}; }
  attend::Tally* tallies(int64_t row) const { return buffers_.tallies + row * r_.splits; }
  float* weights(int64_t row) const { return buffers_.rows + row * padded_; }
  bool sees(int64_t row) const { return seen_[row].size() > 0; }
  PanelSlots slots(int64_t row) const {
    return {r_.flushes(), {buffers_.slots + row * pair_lanes(), rows_}, p_.channels(), slot_pitch_};
  }
  Grid cache(const Tensor& t, int64_t first_key) const {
    return grid_at(t, offset_of(t, b_, g_, first_key), t.strides[2], t.step());
  }

  void load_queries() const {
    for (int64_t row = 0; row < rows_; ++row) {
      load_floats(run_at(p_.q, offset_of(p_.q, b_, heads_[row], positions_[row]), p_.q.step()),
                  buffers_.rows + row * plan_.query_pitch, p_.depth());
    }
    buffers_.scores.set_rows(buffers_.rows, plan_.query_pitch, rows_,
                             Terms::of_channels(p_.depth()));
  }

  void add_block(int64_t first, int slot) {
    int64_t count = 0;  // No row sees a later key.
    for (int64_t row = 0; row < rows_; ++row) {
      seen_[row] = query(row).seen_in(first);
      if (sees(row)) count = std::max(count, seen_[row].end);
    }
    if (count == 0) return;
    padded_ = static_cast<int>(round_up(count, kRun));
    fill_zeros(buffers_.products, rows_ * padded_);
    for (int64_t j = 0; j < count; j += pair_lanes()) {
      buffers_.scores.add(cache(p_.k, first + j).transposed(), std::min(pair_lanes(), count - j),
                          buffers_.products + j * rows_);
    }
    int64_t first_hidden = count;
    for (int64_t row = 0; row < rows_; ++row) {
      const Query own = query(row);
      const BlockRow block(own, first, sees(row) ? seen_[row] : Span{0, 0}, padded_, weights(row));
      first_hidden = std::min(first_hidden,
                              block.find_scores({buffers_.products + row * pair_lanes(), rows_}));
    }
    weigh(slot);
    // A weight of 0 hides any finite value.
    if (are_values_finite({first + first_hidden, first + count})) {
      return add_values({0, rows_}, count, slot,
                        [&](int64_t e) HWY_ATTR { return cache(p_.v, first).at(0, e); });
    }
    for (int64_t row = 0; row < rows_; ++row) {
      if (!sees(row)) continue;
      add_values({row, row + 1}, count, slot,
                 [&](int64_t e) HWY_ATTR { return shown_values(query(row), first, count, e); });
    }
  }

  /// Makes the scores into rounded weights, and rescales the sums. Each step takes all the rows, so
  /// that their long chains of operations overlap.
  void weigh(int slot) {
    float bases[kMostRows];
    for (int64_t row = 0; row < rows_; ++row) bases[row] = largest(weights(row), padded_);
    for (int64_t row = 0; row < rows_; ++row) {
      bases[row] = sees(row) ? running_[row].raise(r_, bases[row]) : 0;
    }
    const float scale = r_.late_scale();
    for (int64_t row = 0; row < rows_; ++row) {
      map(weights(row), weights(row), padded_, [scale, base = bases[row] * scale](VF x) HWY_ATTR {
        return hn::Sub(hn::Mul(x, splat(scale)), splat(base));
      });
    }
    float* const all = weights(0);
    apply(r_.has_tiny_weights() ? Function::ex2_approx : Function::ex2_ftz, all, all,
          rows_ * padded_);
    for (int64_t row = 0; row < rows_; ++row) {
      if (!sees(row)) continue;
      running_[row].add(r_, padded_, attend::BlockWeights{weights(row)});
      running_[row].rescale(r_, slots(row), slot);
    }
    with_dtype(r_.dtype, [&]<DType kType>() HWY_ATTR {
      map(all, all, rows_ * padded_, [](VF weight) HWY_ATTR { return round_to<kType>(weight); });
    });
  }

  bool are_values_finite(Span keys) const {
    VF probe = hn::Zero(df);
    for (int64_t n = keys.begin; n < keys.end; ++n) {
      load_floats(cache(p_.v, n).row(0), buffers_.line, p_.channels());
      for (int64_t e = 0; e < p_.channels(); e += lanes()) {
        probe = hn::MulAdd(hn::Load(df, buffers_.line + e), hn::Zero(df), probe);
      }
    }
    return hn::AllFalse(df, hn::IsNaN(probe));
  }

  /// A copy of a panel of values, with zeros for the keys that are hidden from a query.
  Grid shown_values(const Query& own, int64_t first, int64_t count, int64_t e) const {
    const Grid shown{buffers_.shown_values, r_.dtype, pair_lanes()};
    copy_grid(cache(p_.v, first).at(0, e), shown, count, std::min(pair_lanes(), p_.channels() - e));
    for (int64_t j = 0; j < count; ++j) {
      if (own.hides(first + j)) std::memset(shown.at(j).data, 0, shown.row_step_bytes());
    }
    return shown;
  }

  /// panel(e) gives `count` keys' values, from channel `e` on.
  template <class GetPanel>
  void add_values(Span rows, int64_t count, int slot, const GetPanel& panel) const {
    Dots& dots = buffers_.values;
    dots.set_rows(weights(rows.begin), padded_, rows.size(), Terms::of_keys(count));
    for (int64_t e = 0; e < p_.channels(); e += pair_lanes()) {
      const Grid values = panel(e);
      const int64_t columns = std::min(pair_lanes(), p_.channels() - e);
      float* sums = buffers_.slots + slot * slot_pitch_ + e * rows_ + rows.begin * pair_lanes();
      if (r_.accumulators() == 1) {
        dots.add(values, columns, sums);
        continue;
      }
      for (int64_t j = 0; j < r_.block; j += kRun, sums += slot_pitch_) {
        if (j < count) {
          dots.add_terms({j, std::min(j + kRun, count)}, values, columns, sums);
        } else {  // All that steps of zeros do is to make -0 into +0.
          map(sums, sums, rows.size() * pair_lanes(),
              [](VF sum) HWY_ATTR { return hn::Add(sum, hn::Zero(df)); });
        }
      }
    }
  }

  void store(int64_t row) const {
    const PanelSlots own = slots(row);
    const attend::Outcome outcome = attend::finish(r_, tallies(row), own);
    own.row.for_each(p_.channels(), [&](int64_t e, int64_t at) HWY_ATTR {
      hn::Store(own.get(outcome.slot, at), df, buffers_.line + e);
    });
    store_floats(buffers_.line,
                 run_at(p_.y, offset_of(p_.y, b_, heads_[row], positions_[row]), p_.y.step()),
                 p_.channels());
    if (p_.logsumexp.present())
      put(outcome.logsumexp, p_.logsumexp, b_, heads_[row], positions_[row]);
  }

  Buffers& buffers_;
  const Plan& plan_;
  const Problem& p_;
  const Recipe& r_;
  int64_t b_;
  int64_t g_;
  int64_t rows_;
  int64_t slot_pitch_;
  int64_t heads_[kMostRows];
  int64_t positions_[kMostRows];
  attend::Running<> running_[kMostRows];
  // Of the present block.
  Span seen_[kMostRows];
  int padded_ = 0;  // The whole runs that hold the keys that any row sees.
};

}  // namespace

Scratch scratch_in_gpu_order(const AttentionArgs& args) {
  const Plan plan(args);
  return {.per_worker = Buffers{plan, nullptr}.carver.bytes()};
}

void run_in_gpu_order(const AttentionArgs& args, const Launch& launch) {
  const Plan plan(args);
  const Problem& p = plan.p;
  const int64_t heads = p.k.shape[0] * p.k.shape[1];
  const int64_t row_cost = saturating_product(p.keys + 1, p.depth() + p.channels());
  const int64_t enough = ceil_div(launch.workers_for(heads * plan.rows, row_cost), heads);
  const int64_t rows = ceil_div(plan.rows, std::max(ceil_div(plan.rows, plan.tile_rows), enough));
  const int64_t tiles = ceil_div(plan.rows, rows);
  const auto work = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
    Buffers buffers{plan, launch.worker_scratch(worker)};
    for (int64_t item = begin; item < end; ++item) {
      // The last queries see the most keys, so they go first.
      const int64_t first = (tiles - 1 - item % tiles) * rows;
      Tile(buffers, item / tiles, {first, std::min(first + rows, plan.rows)}).compute();
    }
  };
  for_each_range(launch, heads * tiles, saturating_product(rows + 1, row_cost), work);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
