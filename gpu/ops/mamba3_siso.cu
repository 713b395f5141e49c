#include "gpu/ops/scan.cuh"
#include "ops/mamba3_siso/common.hpp"

namespace lastbit::detail::gpu {
namespace {

using Args = Mamba3SisoArgs;

/// Offsets in shared memory.
struct Layout {
  int q_bias, k_bias;  // [width], rounded.
  int theta;           // [angles], after the last token so far.
  int turns;           // [tile, angles]: each token's step, then its theta.
  int q, k;            // [tile, padded width]. k is scaled for the state's update.
  int v;               // [tile, rows]
  int decay;           // [tile]
  int sums;            // [tile, runs, rows]
  int floats;

  Layout(const ScanPlan& plan, int64_t most_angles) {
    const auto angles = static_cast<int>(least(most_angles, plan.width / 2));
    SharedFloats shared;
    q_bias = shared.take(plan.width);
    k_bias = shared.take(plan.width);
    theta = shared.take(angles);
    turns = shared.take(plan.tile * angles);
    q = shared.take(plan.tile * plan.padded_width());
    k = shared.take(plan.tile * plan.padded_width());
    v = shared.take(plan.tile * plan.rows());
    decay = shared.take(plan.tile);
    sums = shared.take(plan.tile * plan.runs * plan.rows());
    floats = shared.used();
  }
};

struct Problem {
  Args args;
  ScanPlan plan;
  Layout layout;
  int angles;
  Divisor blocks_per_head;
  Divisor heads;
  Divisor heads_per_group;
  int64_t round;
};

/// A token's inputs on their way from memory. Odd lanes have the next token's DT and Trap.
struct Token {
  Bits<kStrip> q, k, v, z, angles;
  Bits<1> adt, dt, trap;
};

/// Calls body(round) with a rounding whose dtype is a constant.
template <class Body>
LASTBIT_DEVICE void with_rounding(DType dtype, const Body& body) {
  static_assert(is_every_dtype({DType::f32, DType::f16, DType::bf16, DType::i32, DType::i64,
                                DType::u8, DType::boolean, DType::e4m3, DType::e5m2}));
  if (dtype == DType::bf16) return body([](float x) { return round_to(DType::bf16, x); });
  if (dtype == DType::f16) return body([](float x) { return round_to(DType::f16, x); });
  body([](float x) { return x; });
}

/// One pass: some rows of one head through one leg. A token's v k^T term is added straight after
/// its output, with the next token's `back`; only a stream state leaves the last one waiting.
class Scan {
 public:
  LASTBIT_DEVICE Scan(const Problem& problem, const Leg& leg, int64_t head, int64_t pass)
      : p_(problem),
        a_(problem.args),
        plan_(problem.plan),
        me_(problem.plan),
        leg_(leg),
        head_(head),
        group_(p_.heads_per_group.divide(head).quotient),
        first_row_(pass * plan_.rows()),
        rows_(static_cast<int>(least(a_.V.shape[3] - first_row_, plan_.rows()))),
        writes_shared_parts_(pass + 1 == plan_.passes && a_.final_state.ssm.present()) {}

  LASTBIT_DEVICE void run() {
    if (leg_.is_padding()) return clear();
    Token token = fetch_token(leg_.begin + me_.warp);
    open();
    __syncthreads();
    for (int64_t first = leg_.begin; first < leg_.end; first += plan_.tile) {
      const auto count = static_cast<int>(least(leg_.end - first, plan_.tile));
      const int64_t t = first + me_.warp;
      if (me_.warp < count) spread(t, token);
      __syncthreads();
      chain_angles(count);
      __syncthreads();
      const float direct = me_.warp < count ? prepare(t, token) : 0.0F;
      const Bits<kStrip> z = token.z;
      token = fetch_token(t + plan_.tile);
      __syncthreads();
      const bool waits = first + count == leg_.end && a_.final_state.gamma.present();
      if (me_.count >= kRun) {
        advance<true>(count, waits);
      } else if (me_.count > 0) {
        advance<false>(count, waits);
      }
      __syncthreads();
      if (me_.warp < count) finish(t, direct, z);
    }
    close();
  }

 private:
  LASTBIT_DEVICE int64_t state_offset(const Tensor& ssm, int64_t slot, int r) const {
    return offset_of(ssm, slot, head_, first_row_ + me_.row + r, me_.run * kRun);
  }
  LASTBIT_DEVICE int state_count(const Tensor& ssm, int r) const {
    return ssm.present() && me_.row + r < rows_ ? me_.count : 0;
  }
  LASTBIT_DEVICE int64_t row_of(const Tensor& tensor, int64_t t, int64_t head) const {
    return offset_of(tensor, leg_.batch, t, head);
  }
  LASTBIT_DEVICE int64_t values_of(const Tensor& tensor, int64_t t) const {
    return offset_of(tensor, leg_.batch, t, head_, first_row_);
  }
  LASTBIT_DEVICE float* of_warp(int offset, int length) const {
    return shared_floats(offset + me_.warp * length);
  }
  /// Calls visit(i) for each i below `count`, across the block.
  template <class Visit>
  LASTBIT_DEVICE void share_out(int count, const Visit& visit) const {
#pragma unroll 1
    for (auto i = static_cast<int>(threadIdx.x); i < count; i += blockDim.x) visit(i);
  }

  /// An element of the angle, k, v or gamma that the leg starts from.
  LASTBIT_DEVICE float incoming(const Tensor& part, int64_t i) const {
    return part.present() && leg_.from >= 0 ? get(part, leg_.from, head_, i) : 0.0F;
  }

  LASTBIT_DEVICE void clear() const {
#pragma unroll 1
    for (int64_t t = leg_.begin; t < leg_.end; ++t) {
      share_out(rows_, [&](int i) { put(0.0F, a_.y, leg_.batch, t, head_, first_row_ + i); });
    }
  }

  /// Reads the initial state and adds the term of the token before it.
  LASTBIT_DEVICE void open() {
    const Mamba3State& in = a_.initial_state;
#pragma unroll
    for (int r = 0; r < kRowsPerThread; ++r) {
      state_[r] = read_run(in.ssm, state_offset(in.ssm, leg_.from, r), in.ssm.strides[3],
                           leg_.from < 0 ? 0 : state_count(in.ssm, r));
    }
    share_out(plan_.width, [&](int n) {
      shared_floats(p_.layout.q_bias)[n] = round_to(a_.Q.dtype, get(a_.Q_bias, head_, n));
      shared_floats(p_.layout.k_bias)[n] = round_to(a_.K.dtype, get(a_.K_bias, head_, n));
    });
    share_out(p_.angles, [&](int i) { shared_floats(p_.layout.theta)[i] = incoming(in.angle, i); });
    const bool stream = in.gamma.present();
    if (!in.ssm.present() || (leg_.empty() && (!stream || a_.final_state.gamma.present()))) {
      return;
    }
    Run k = read_run(in.k, offset_of(in.k, leg_.from, head_, me_.run * kRun), in.k.strides[2],
                     leg_.from < 0 ? 0 : me_.count);
    float dt = 0.0F;
    float rest = 1.0F;
    if (!leg_.empty()) {
      dt = get(a_.DT, leg_.batch, head_, leg_.begin);
      rest = 1.0F - sigmoid(math_of(a_), get(a_.Trap, leg_.batch, head_, leg_.begin));
    }
    if (stream) {
      const float weight = round_to(a_.K.dtype, dt * rest + incoming(in.gamma, 0));
      k = rounded(a_.K.dtype, make_pack<kRun>([&](int n) { return k[n] * weight; }));
      dt = rest = 1.0F;
    }
#pragma unroll
    for (int r = 0; r < kRowsPerThread; ++r) {
      const float v = me_.row + r < rows_ ? incoming(in.v, first_row_ + me_.row + r) : 0.0F;
      state_[r] = make_pack<kRun>([&](int n) { return state_[r][n] + ((v * k[n]) * dt) * rest; });
    }
  }

  LASTBIT_DEVICE Token fetch_token(int64_t t) const {
    if (t >= leg_.end || me_.warp >= plan_.tile) return {};
    const auto scalar = [&](const Tensor& tensor, int64_t token) {
      return fetch_one(tensor, offset_of(tensor, leg_.batch, head_, token));
    };
    const int64_t own_or_next = least(t + lane_index() % 2, leg_.end - 1);
    return {fetch_strip(a_.Q, row_of(a_.Q, t, group_), 0, plan_.width),
            fetch_strip(a_.K, row_of(a_.K, t, group_), 0, plan_.width),
            fetch_strip(a_.V, values_of(a_.V, t), 0, rows_),
            a_.Z.present() ? fetch_strip(a_.Z, values_of(a_.Z, t), 0, rows_) : Bits<kStrip>{},
            fetch_strip(a_.Angles, row_of(a_.Angles, t, head_), 0, p_.angles),
            scalar(a_.ADT, t),
            scalar(a_.DT, own_or_next),
            scalar(a_.Trap, own_or_next)};
  }

  /// Puts a token's rows into shared memory: q and k with their biases, v, and the angles' steps.
  LASTBIT_DEVICE void spread(int64_t t, const Token& token) const {
    const Layout& layout = p_.layout;
    const auto add_bias = [&](const Tensor& x, const Bits<kStrip>& bits, int bias, int rows) {
      float* const row = of_warp(rows, plan_.padded_width());
      with_rounding(x.dtype, [&](auto round) {
        for_each_in_row(x, row_of(x, t, group_), plan_.width, bits, [&](int n, float value) {
          row[n] = round(value + shared_floats(bias)[n]);
        });
      });
    };
    add_bias(a_.Q, token.q, layout.q_bias, layout.q);
    add_bias(a_.K, token.k, layout.k_bias, layout.k);
    for_each_in_strip(a_.V.dtype, token.v, 0, rows_,
                      [&](int i, float v) { of_warp(layout.v, plan_.rows())[i] = v; });
    float* const turns = of_warp(layout.turns, p_.angles);
    for_each_in_row(a_.Angles, row_of(a_.Angles, t, head_), p_.angles, token.angles,
                    [&](int i, float angle) { turns[i] = angle; });
    const float dt = __shfl_sync(kWholeWarp, widen_one(a_.DT.dtype, token.dt), 0);
#pragma unroll 1
    for (int i = lane_index(); i < p_.angles; i += kWarp) {
      turns[i] = angle_step(a_.angles, turns[i], dt);
    }
  }

  LASTBIT_DEVICE void chain_angles(int count) const {
    share_out(p_.angles, [&](int i) {
      float& kept = shared_floats(p_.layout.theta)[i];
      float* turn = shared_floats(p_.layout.turns + i);
      float theta = kept;
      if (a_.angles == AngleMode::raw) {
        // The whole block waits for this chain, so its loads go first.
        const auto steps =
            make_pack<kMostTokens>([&](int t) { return t < count ? turn[t * p_.angles] : 0.0F; });
#pragma unroll
        for (int t = 0; t < kMostTokens; ++t) {
          if (t < count)
            turn[t * p_.angles] = theta = advance_angle(AngleMode::raw, theta, steps[t]);
        }
      } else {
#pragma unroll 1
        for (int t = 0; t < count; ++t, turn += p_.angles)
          *turn = theta = advance_angle(a_.angles, theta, *turn);
      }
      kept = theta;
    });
  }

  /// Rotates q and k and scales k. Returns what v is multiplied by in the output.
  LASTBIT_DEVICE float prepare(int64_t t, const Token& token) const {
    float* const q = of_warp(p_.layout.q, plan_.padded_width());
    float* const k = of_warp(p_.layout.k, plan_.padded_width());
    const float dt = widen_one(a_.DT.dtype, token.dt);
    const float lambda = sigmoid(math_of(a_), widen_one(a_.Trap.dtype, token.trap));
    const bool is_last = t + 1 == leg_.end;
    const float gamma = __shfl_sync(kWholeWarp, dt * lambda, 0);
    const float back = __shfl_sync(kWholeWarp, is_last ? 0.0F : dt * (1.0F - lambda), 1);
    const float decay = exp(math_of(a_), widen_one(a_.ADT.dtype, token.adt));
    if (lane_index() == 0) *of_warp(p_.layout.decay, 1) = decay;
#pragma unroll 1
    for (int i = lane_index(); i < p_.angles; i += kWarp) {
      const ReducedAngle angle = reduce_angle(of_warp(p_.layout.turns, p_.angles)[i]);
      const float cos = cos_of(angle);
      const float sin = sin_of(angle);
      const auto rotate = [&](DType dtype, float* row) {
        Pack<2> pair = read_shared<2>(row + 2 * i);
        with_rounding(dtype, [&](auto round) { rotate_pair(round, cos, sin, pair[0], pair[1]); });
        write_shared(row + 2 * i, pair);
      };
      rotate(a_.Q.dtype, q);
      rotate(a_.K.dtype, k);
    }
    __syncwarp();
    if (is_last) write_last_token(k, gamma);
    float sum = 0.0F;
    with_rounding(a_.K.dtype, [&](auto round) {
      const float weight = round(back + gamma);
#pragma unroll 4
      for (int n = lane_index(); n < plan_.width; n += kWarp) {
        sum = fma(q[n], k[n], sum);
        k[n] = round(k[n] * weight);
      }
    });
    return (a_.D.present() ? get(a_.D, head_) : 0.0F) + fold_lanes(sum) * gamma;
  }

  template <bool kWhole>
  LASTBIT_DEVICE void advance(int count, bool last_waits) {
    const Layout& layout = p_.layout;
    const float* q_at = shared_floats(layout.q + me_.run * kRun);
    const float* k_at = shared_floats(layout.k + me_.run * kRun);
    const float* v_at = shared_floats(layout.v + me_.row);
    const float* decay_at = shared_floats(layout.decay);
    float* sums = shared_floats(layout.sums + me_.run * plan_.rows() + me_.row);
    Run q = read_shared<kRun>(q_at);
    float decay = *decay_at;
#pragma unroll 1
    for (int left = count; left > 0; --left) {
      const Run k = read_shared<kRun>(k_at);
      const PerRow v = read_shared<kRowsPerThread>(v_at);
#pragma unroll
      for (Run& row : state_) row = make_pack<kRun>([&](int n) { return row[n] * decay; });
      write_shared(sums, chain<kWhole>(state_, q, me_.count));
      if (left > 1) {  // The next token's loads overlap this one's update.
        q = read_shared<kRun>(q_at += plan_.padded_width());
        decay = *++decay_at;
      }
      const bool waits = last_waits && left == 1;
#pragma unroll
      for (int r = 0; r < kRowsPerThread; ++r) {
        state_[r] = make_pack<kRun>(
            [&](int n) { return waits ? state_[r][n] : state_[r][n] + v[r] * k[n]; });
      }
      k_at += plan_.padded_width();
      v_at += plan_.rows();
      sums += plan_.runs * plan_.rows();
    }
  }

  LASTBIT_DEVICE void finish(int64_t t, float direct, Bits<kStrip> z) const {
    const float* const sums = of_warp(p_.layout.sums, plan_.runs * plan_.rows());
    const int64_t first = values_of(a_.y, t);
#pragma unroll 1
    for (int i = lane_index(); i < rows_; i += kWarp) {
      float y = add_runs<1>(sums + i, plan_.runs, plan_.rows())[0] +
                direct * of_warp(p_.layout.v, plan_.rows())[i];
      if (a_.Z.present()) y = y * silu(math_of(a_), widen_one(a_.Z.dtype, {z.words[0]}));
      store(a_.y, first + i * a_.y.strides[3], y);
      z = {z.words[1], z.words[2], z.words[3]};
    }
  }

  LASTBIT_DEVICE void write_last_token(const float* k, float gamma) const {
    const Mamba3State& out = a_.final_state;
#pragma unroll 1
    for (int i = lane_index(); out.v.present() && i < rows_; i += kWarp) {
      put(of_warp(p_.layout.v, plan_.rows())[i], out.v, leg_.to, head_, first_row_ + i);
    }
    if (!writes_shared_parts_) return;
#pragma unroll 1
    for (int n = lane_index(); n < plan_.width; n += kWarp) put(k[n], out.k, leg_.to, head_, n);
    if (out.gamma.present() && lane_index() == 0) put(gamma, out.gamma, leg_.to, head_);
  }

  LASTBIT_DEVICE void close() const {
    const Mamba3State& in = a_.initial_state;
    const Mamba3State& out = a_.final_state;
    if (!out.ssm.present()) return;
#pragma unroll
    for (int r = 0; r < kRowsPerThread; ++r) {
      write_run(out.ssm, state_offset(out.ssm, leg_.to, r), out.ssm.strides[3],
                state_count(out.ssm, r), state_[r]);
    }
    const auto pass_on = [&](const Tensor& from, const Tensor& to, int64_t first, int count) {
      share_out(leg_.empty() && to.present() ? count : 0, [&](int i) {
        const int64_t at = first + i;  // 0 for gamma, which has no such axis.
        put(incoming(from, at), to, leg_.to, head_, at);
      });
    };
    pass_on(in.v, out.v, first_row_, rows_);
    if (!writes_shared_parts_) return;
    pass_on(in.k, out.k, 0, plan_.width);
    pass_on(in.gamma, out.gamma, 0, 1);
    share_out(p_.angles,
              [&](int i) { put(shared_floats(p_.layout.theta)[i], out.angle, leg_.to, head_, i); });
  }

  const Problem& p_;
  const Args& a_;
  const ScanPlan& plan_;
  const ScanThread me_;
  const Leg leg_;
  const int64_t head_;
  const int64_t group_;
  const int64_t first_row_;
  const int rows_;
  const bool writes_shared_parts_;  // Those of the final state that all passes compute.
  Run state_[kRowsPerThread];
};

__global__ void __launch_bounds__(kScanThreads) mamba3_kernel(LASTBIT_IN_PLACE Problem p) {
  const auto [unit, first_pass] = p.blocks_per_head.divide(blockIdx.x);
  const auto [index, head] = p.heads.divide(unit);
  const Args& a = p.args;
  const Leg leg = Serving::of(a, a.initial_state.ssm)
                      .leg(index, bounded_sequence(a.cu_seqlens, a.V.shape[1], index), p.round);
  for (int64_t pass = first_pass; pass < p.plan.passes; pass += p.blocks_per_head.value()) {
    Scan(p, leg, head, pass).run();
    __syncthreads();
  }
}

/// Every pass reads these parts, so one block must take them all if the last overwrites any.
bool shares_parts_in_place(const Mamba3State& in, const Mamba3State& out) {
  const auto is_in_place = [](const Tensor& from, const Tensor& to) {
    return to.size() > 0 && from.data == to.data;
  };
  return is_in_place(in.angle, out.angle) || is_in_place(in.k, out.k) ||
         is_in_place(in.gamma, out.gamma);
}

}  // namespace

void run(const Args& a, Queue& queue) {
  const int64_t sequences = sequence_count(a.cu_seqlens, a.V);
  const int64_t heads = a.V.shape[2];
  const int64_t angles = a.Angles.width();
  const bool can_split = !shares_parts_in_place(a.initial_state, a.final_state);
  const ScanPlan plan =
      plan_scan(queue, "K", a.K.width(), a.V, sequences, can_split,
                [&](const ScanPlan& tried) { return Layout(tried, angles).floats; });
  queue.check_offsets(a.cu_seqlens, a.V.shape[1]);
  const Serving serving = Serving::of(a, a.initial_state.ssm);
  queue.check_serving(serving, a.cu_seqlens, a.V.shape[1]);
  const Layout layout(plan, angles);
  const int64_t blocks_per_head = can_split ? plan.passes : 1;
  for (int64_t round = 0; round < serving.rounds(a.V.shape[1]); ++round) {
    queue.launch(mamba3_kernel,
                 {sequences * heads * blocks_per_head, plan.threads, layout.floats * sizeof(float)},
                 {a, plan, layout, static_cast<int>(angles), Divisor(blocks_per_head),
                  Divisor(heads), Divisor(heads / a.K.shape[2]), round});
  }
}

}  // namespace lastbit::detail::gpu
