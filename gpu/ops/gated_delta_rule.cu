#include "gpu/ops/scan.cuh"
#include "ops/gated_delta_rule/common.hpp"

namespace lastbit::detail::gpu {
namespace {

using Args = GatedDeltaRuleArgs;

/// Offsets in shared memory. The scan's rows are the columns of the [K, V] state.
struct Layout {
  int q, k;        // [tile, padded width]
  int v;           // [tile, rows]
  int gates;       // [tile + 1, 2]: the decay and beta; ones in the last.
  int decays;      // With gk: [tile + 1, padded width]; ones in the last.
  int key_sums;    // [2, runs, rows]: tokens alternate, which saves a barrier.
  int query_sums;  // [tile, runs, rows]
  int floats;

  Layout(const ScanPlan& plan, bool by_key) {
    SharedFloats shared;
    q = shared.take(plan.tile * plan.padded_width());
    k = shared.take(plan.tile * plan.padded_width());
    v = shared.take(plan.tile * plan.rows());
    gates = shared.take((plan.tile + 1) * 2);
    decays = shared.take(by_key ? (plan.tile + 1) * plan.padded_width() : 0);
    key_sums = shared.take(2 * plan.runs * plan.rows());
    query_sums = shared.take(plan.tile * plan.runs * plan.rows());
    floats = shared.used();
  }
};

struct Problem {
  Args args;
  ScanPlan plan;
  Layout layout;
  float scale;
  Divisor passes;
  Divisor heads;
  Divisor heads_per_group;
  int64_t round;
};

/// A token's inputs on their way from memory.
struct Token {
  Bits<kStrip> q, k, v, gk;
  Bits<1> g, beta;
};

/// `__syncthreads` for warps that reach it at different places in the code.
LASTBIT_DEVICE void meet_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

/// A block's work: some rows of one head through one leg.
template <bool kByKey>
class Scan {
 public:
  LASTBIT_DEVICE explicit Scan(const Problem& problem)
      : p_(problem), a_(problem.args), plan_(problem.plan), me_(problem.plan) {
    const auto [unit, pass] = p_.passes.divide(blockIdx.x);
    const auto [index, head] = p_.heads.divide(unit);
    leg_ = Serving::of(a_, a_.initial_state)
               .leg(index, bounded_sequence(a_.cu_seqlens, a_.v.shape[1], index), p_.round);
    head_ = head;
    group_ = p_.heads_per_group.divide(head).quotient;
    first_row_ = pass * plan_.rows();
    rows_ = static_cast<int>(least(a_.v.shape[3] - first_row_, plan_.rows()));
  }

  LASTBIT_DEVICE void run() {
    Token token = fetch_token(leg_.begin + me_.warp);
#pragma unroll
    for (int r = 0; r < kRowsPerThread; ++r) {
      const Tensor& in = a_.initial_state;
      state_[r] = read_run(in, state_offset(in, leg_.from, r), in.strides[2],
                           state_count(in, leg_.from, r));
    }
    if (threadIdx.x == 0) write_shared<2>(shared_floats(p_.layout.gates + 2 * plan_.tile), {1, 1});
    for (auto i = static_cast<int>(threadIdx.x); kByKey && i < plan_.width; i += blockDim.x) {
      decays_of(plan_.tile)[i] = 1;
    }
    for (int64_t first = leg_.begin; first < leg_.end; first += plan_.tile) {
      const auto count = static_cast<int>(least(leg_.end - first, plan_.tile));
      if (me_.warp < count) prepare(first + me_.warp, token);
      token = fetch_token(first + plan_.tile + me_.warp);
      __syncthreads();
      if (static_cast<int>(threadIdx.x) < scanning_threads()) {
        plan_.width % kRun == 0 ? advance<true>(count) : advance<false>(count);
      } else {
#pragma unroll 1
        for (int t = 0; t < count; ++t) meet_block();
      }
      __syncthreads();
      if (me_.warp < count) finish(first + me_.warp);
    }
#pragma unroll
    for (int r = 0; r < kRowsPerThread; ++r) {
      const Tensor& out = a_.final_state;
      write_run(out, state_offset(out, leg_.to, r), out.strides[2], state_count(out, leg_.to, r),
                state_[r]);
    }
  }

 private:
  LASTBIT_DEVICE int64_t state_offset(const Tensor& state, int64_t slot, int r) const {
    return offset_of(state, slot, head_, me_.run * kRun, first_row_ + me_.row + r);
  }
  LASTBIT_DEVICE int state_count(const Tensor& state, int64_t slot, int r) const {
    return state.present() && slot >= 0 && me_.row + r < rows_ ? me_.count : 0;
  }
  LASTBIT_DEVICE int64_t key_row(const Tensor& keys, int64_t t) const {
    return offset_of(keys, leg_.batch, t, group_);
  }

  LASTBIT_DEVICE int64_t decay_row(int64_t t) const {
    return offset_of(a_.gk, leg_.batch, t, head_);
  }
  LASTBIT_DEVICE float* decays_of(int token) const {
    return shared_floats(p_.layout.decays + token * plan_.padded_width());
  }

  LASTBIT_DEVICE Token fetch_token(int64_t t) const {
    if (t >= leg_.end || me_.warp >= plan_.tile) return {};
    const int64_t b = leg_.batch;
    return {fetch_strip(a_.q, key_row(a_.q, t), 0, plan_.width),
            fetch_strip(a_.k, key_row(a_.k, t), 0, plan_.width),
            fetch_strip(a_.v, offset_of(a_.v, b, t, head_, first_row_), 0, rows_),
            kByKey ? fetch_strip(a_.gk, decay_row(t), 0, plan_.width) : Bits<kStrip>{},
            kByKey ? Bits<1>{} : fetch_one(a_.g, offset_of(a_.g, b, t, head_)),
            fetch_one(a_.beta, offset_of(a_.beta, b, t, head_))};
  }

  LASTBIT_DEVICE void prepare_row(const Tensor& keys, int64_t t, const Bits<kStrip>& bits,
                                  float scale, int layout) const {
    float* const row = shared_floats(layout + me_.warp * plan_.padded_width());
    float sum = 0.0F;
    for_each_in_row(keys, key_row(keys, t), plan_.width, bits, [&](int i, float x) {
      sum = fma(x, x, sum);
      row[i] = a_.l2norm ? x : x * scale;
    });
    if (!a_.l2norm) return;
    const float norm = l2_norm(fold_lanes(sum));
#pragma unroll 4
    for (int i = lane_index(); i < plan_.width; i += kWarp) row[i] = row[i] / norm * scale;
  }

  LASTBIT_DEVICE void prepare(int64_t t, const Token& token) const {
    prepare_row(a_.q, t, token.q, p_.scale, p_.layout.q);
    prepare_row(a_.k, t, token.k, 1.0F, p_.layout.k);
    float* const v = shared_floats(p_.layout.v + me_.warp * plan_.rows());
    for_each_in_strip(a_.v.dtype, token.v, 0, rows_, [&](int i, float x) { v[i] = x; });
    if constexpr (kByKey) {
      for_each_in_row(a_.gk, decay_row(t), plan_.width, token.gk,
                      [&](int i, float g) { decays_of(me_.warp)[i] = exp(math_of(a_), g); });
    }
    if (lane_index() != 0) return;
    write_shared<2>(
        shared_floats(p_.layout.gates + 2 * me_.warp),
        {exp(math_of(a_), widen_one(a_.g.dtype, token.g)), widen_one(a_.beta.dtype, token.beta)});
  }

  /// Whole warps: the others only prepare tokens.
  LASTBIT_DEVICE int scanning_threads() const {
    return (plan_.runs * plan_.lanes + kWarp - 1) & -kWarp;
  }

  /// Only S^T k needs a barrier, so the loop runs from one token's to the next one's.
  template <bool kWhole>
  LASTBIT_DEVICE void advance(int count) {
    const Layout& layout = p_.layout;
    const bool has_run = me_.count > 0;
    const int run = has_run ? me_.run : 0;
    const int rows = plan_.rows();
    const int all_sums = plan_.runs * rows;
    const float* q_at = shared_floats(layout.q + run * kRun);
    const float* k_at = shared_floats(layout.k + run * kRun);
    const float* v_at = shared_floats(layout.v + me_.row);
    const float* gates_at = shared_floats(layout.gates);
    const float* decays_at = decays_of(0) + run * kRun;
    float* query_sums = shared_floats(layout.query_sums + run * rows + me_.row);
    float* key_sums = shared_floats(layout.key_sums + me_.row);
    int to_other_sums = all_sums;
    Run k;
    float beta;
    const auto decay_and_look_up = [&] {
      const Pack<2> gates = read_shared<2>(gates_at);
      k = read_shared<kRun>(k_at);
      beta = gates[1];
      const Run decays =
          kByKey ? read_shared<kRun>(decays_at) : make_pack<kRun>([&](int) { return gates[0]; });
#pragma unroll
      for (Run& row : state_) row = make_pack<kRun>([&](int i) { return row[i] * decays[i]; });
      return chain<kWhole>(state_, k, me_.count);
    };
    PerRow looked_up = decay_and_look_up();
#pragma unroll 1
    for (int left = count; left > 0; --left) {
      if (has_run) write_shared(key_sums + run * rows, looked_up);
      const Run q = read_shared<kRun>(q_at);
      const PerRow v = read_shared<kRowsPerThread>(v_at);
      meet_block();
      const PerRow seen = add_runs<kRowsPerThread>(key_sums, plan_.runs, rows);
#pragma unroll
      for (int r = 0; r < kRowsPerThread; ++r) {
        const float u = beta * (v[r] - seen[r]);
        state_[r] = make_pack<kRun>([&](int i) { return fma(k[i], u, state_[r][i]); });
      }
      const PerRow output = chain<kWhole>(state_, q, me_.count);
      // After the last token comes one that does not decay, and whose key counts for nothing.
      gates_at = left > 1 ? gates_at + 2 : shared_floats(layout.gates + 2 * plan_.tile);
      decays_at = left > 1 ? decays_at + plan_.padded_width() : decays_of(plan_.tile) + run * kRun;
      k_at += left > 1 ? plan_.padded_width() : 0;
      looked_up = decay_and_look_up();
      if (has_run) write_shared(query_sums, output);
      q_at += plan_.padded_width();
      v_at += rows;
      query_sums += all_sums;
      key_sums += to_other_sums;
      to_other_sums = -to_other_sums;
    }
  }

  LASTBIT_DEVICE void finish(int64_t t) const {
    const float* sums = shared_floats(p_.layout.query_sums + me_.warp * plan_.runs * plan_.rows());
    const int64_t first = offset_of(a_.y, leg_.batch, t, head_, first_row_);
#pragma unroll 1
    for (int i = lane_index(); i < rows_; i += kWarp) {
      store(a_.y, first + i * a_.y.strides[3],
            leg_.is_padding() ? 0.0F : add_runs<1>(sums + i, plan_.runs, plan_.rows())[0]);
    }
  }

  const Problem& p_;
  const Args& a_;
  const ScanPlan& plan_;
  const ScanThread me_;
  Leg leg_;
  int64_t head_;
  int64_t group_;
  int64_t first_row_;
  int rows_;
  Run state_[kRowsPerThread];
};

template <bool kByKey>
__global__ void __launch_bounds__(kScanThreads) delta_kernel(LASTBIT_IN_PLACE Problem problem) {
  Scan<kByKey>(problem).run();
}

}  // namespace

void run(const Args& a, Queue& queue) {
  const int64_t sequences = sequence_count(a.cu_seqlens, a.v);
  const int64_t heads = a.v.shape[2];
  const bool by_key = a.gk.present();
  const ScanPlan plan =
      plan_scan(queue, "k", a.k.width(), a.v, sequences, true,
                [&](const ScanPlan& tried) { return Layout(tried, by_key).floats; });
  const Serving serving = Serving::of(a, a.initial_state);
  queue.check_offsets(a.cu_seqlens, a.v.shape[1]);
  queue.check_serving(serving, a.cu_seqlens, a.v.shape[1]);
  const Layout layout(plan, by_key);
  for (int64_t round = 0; round < serving.rounds(a.v.shape[1]); ++round) {
    queue.launch(by_key ? delta_kernel<true> : delta_kernel<false>,
                 {sequences * heads * plan.passes, plan.threads, layout.floats * sizeof(float)},
                 {a, plan, layout, scale_of(a), Divisor(plan.passes), Divisor(heads),
                  Divisor(heads / a.k.shape[2]), round});
  }
}

}  // namespace lastbit::detail::gpu
