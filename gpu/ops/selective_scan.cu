// A block takes some channels of one head through a leg, a tile of tokens at a time. All its
// threads prepare the tile in shared memory; each then steps one run of the state through it; and
// all add up the runs. With a decay for each head, a thread has that run of two channels.

#include "ops/selective_scan/common.hpp"

#include "gpu/ops/scan.cuh"

namespace lastbit::detail::gpu {
namespace {

using namespace selective;

constexpr int kThreads = 256;
constexpr int kMostLanes = 128;
/// The elements that a thread requests before it waits for the first.
constexpr int kAhead = 4;

struct Plan {
  int entries;
  int runs;
  int lanes;     // The threads that share a run, a power of two.
  int channels;  // Of a block, also a power of two.
  int tile = kMostTokens;
  // Offsets in shared memory.
  int b, c;      // [tile, runs * kRun]
  int x, steps;  // [tile, channels]. With a decay for each head, the steps are [tile].
  int decays;    // [tile], for each head.
  int sums;      // [tile, runs, channels]
  int floats;

  Plan(const Args& a, int rows, int64_t room)
      : entries(static_cast<int>(a.B.width())), runs(static_cast<int>(ceil_div(entries, kRun))) {
    lanes = static_cast<int>(
        least(std::bit_floor(static_cast<uint32_t>(kThreads / most(runs, 1))), kMostLanes));
    while (lanes > 1 && lanes * rows / 2 >= a.x.width()) lanes /= 2;
    channels = lanes * rows;
    tile = static_cast<int>(clamp(a.x.shape[1], 1, kMostTokens));
    for (lay_out(); tile > 1 && floats > room; lay_out()) tile /= 2;
  }

  void lay_out() {
    SharedFloats shared;
    b = shared.take(tile * runs * kRun);
    c = shared.take(tile * runs * kRun);
    x = shared.take(tile * channels);
    steps = shared.take(tile * channels);
    decays = shared.take(tile);
    sums = shared.take(tile * runs * channels);
    floats = shared.used();
  }
};

struct Problem {
  Args args;
  Plan plan;
  Divisor passes;
  Divisor heads;
  Divisor heads_per_group;
  SmallDivisor entries;
  int64_t round;
};

/// Calls use(i, request(i)) for each i below `count`, across the block.
template <class Request, class Use>
LASTBIT_DEVICE void share_out(int count, const Request& request, const Use& use) {
  const auto threads = static_cast<int>(blockDim.x);
#pragma unroll 1
  for (auto first = static_cast<int>(threadIdx.x); first < count; first += kAhead * threads) {
    Bits<2> requested[kAhead] = {};
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + i * threads < count) requested[i] = request(first + i * threads);
    }
#pragma unroll
    for (int i = 0; i < kAhead; ++i) {
      if (first + i * threads < count) use(first + i * threads, requested[i]);
    }
  }
}

template <bool kByHead>
class Scan {
 public:
  static constexpr int kRows = kByHead ? 2 : 1;

  LASTBIT_DEVICE explicit Scan(const Problem& problem)
      : p_(problem), a_(problem.args), plan_(problem.plan) {
    const auto [unit, pass] = p_.passes.divide(blockIdx.x);
    const auto [index, head] = p_.heads.divide(unit);
    leg_ = Serving::of(a_, a_.initial_state)
               .leg(index, bounded_sequence(a_.cu_seqlens, a_.x.shape[1], index), p_.round);
    head_ = head;
    group_ = p_.heads_per_group.divide(head).quotient;
    first_ = pass * plan_.channels;
    width_ = static_cast<int>(least(a_.x.width() - first_, plan_.channels));
    const auto thread = static_cast<int>(threadIdx.x);
    run_ = thread >> (__ffs(plan_.lanes) - 1);
    row_ = (thread & (plan_.lanes - 1)) * kRows;
    // The block has a whole number of threads for each channel, so a thread always prepares this.
    own_ = thread & (plan_.channels - 1);
  }

  LASTBIT_DEVICE void run() {
    open();
    for (int64_t first = leg_.begin; first < leg_.end; first += plan_.tile) {
      const auto count = static_cast<int>(least(leg_.end - first, plan_.tile));
      prepare(first, count);
      __syncthreads();
      if (terms() >= kRun) {
        advance<true>(count);
      } else if (terms() > 0) {
        advance<false>(count);
      }
      __syncthreads();
      finish(first, count);
      __syncthreads();
    }
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Tensor& out = a_.final_state;
      write_run(out, state_offset(out, leg_.to, r), out.strides[3], state_count(out, leg_.to, r),
                state_[r]);
    }
  }

 private:
  /// As ScanThread::count.
  LASTBIT_DEVICE int terms() const { return plan_.entries - run_ * kRun; }
  LASTBIT_DEVICE int token_of(int item) const { return item >> (__ffs(plan_.channels) - 1); }
  LASTBIT_DEVICE int64_t own_channel() const { return first_ + min(own_, width_ - 1); }
  LASTBIT_DEVICE int64_t own_offset(const Tensor& t, int64_t token) const {
    return offset_of(t, leg_.batch, token, head_) + own_channel() * stride_of(t, 3);
  }
  LASTBIT_DEVICE int64_t state_offset(const Tensor& state, int64_t slot, int r) const {
    return offset_of(state, slot, head_, first_ + row_ + r, run_ * kRun);
  }
  LASTBIT_DEVICE int state_count(const Tensor& state, int64_t slot, int r) const {
    return state.present() && slot >= 0 && row_ + r < width_ ? terms() : 0;
  }

  LASTBIT_DEVICE void open() {
#pragma unroll
    for (int r = 0; r < kRows; ++r) {
      const Tensor& in = a_.initial_state;
      state_[r] = read_run(in, state_offset(in, leg_.from, r), in.strides[3],
                           state_count(in, leg_.from, r));
    }
    bias_ = bias_of(a_, head_, own_channel());
    skip_ = a_.D.present() ? of_channel(a_.D, head_, own_channel()) : 0.0F;
    if constexpr (kByHead) {
      largest_rate_ = plan_.entries > 0 ? rate_of(a_, head_, 0, 0) : 0.0F;
    } else {
      const int64_t step = stride_of(a_.A, 2);
      const int64_t row = offset_of(a_.A, head_) + (first_ + row_) * stride_of(a_.A, 1);
      rates_ = read_run(a_.A, row + run_ * kRun * step, step, row_ < width_ ? terms() : 0);
      uint32_t largest = 0;  // As integers, sizes keep their order and NaNs come last.
#pragma unroll
      for (float& rate : rates_.values) {
        if (a_.log_rates) rate = -any_exp(math_of(a_), rate);
        largest = max(largest, to_bits(magnitude(rate)));
      }
      largest_rate_ = from_bits(largest);
    }
  }

  static __device__ __noinline__ float any_exp(Math math, float x) { return exp(math, x); }

  LASTBIT_DEVICE void prepare(int64_t first, int count) const {
    share_out(
        count * plan_.entries,
        [&](int i) {
          const auto [t, n] = p_.entries.divide(i);
          return Bits<2>{
              fetch_one(a_.B, offset_of(a_.B, leg_.batch, first + t, group_, n)).words[0],
              fetch_one(a_.C, offset_of(a_.C, leg_.batch, first + t, group_, n)).words[0]};
        },
        [&](int i, const Bits<2>& bits) {
          const auto [t, n] = p_.entries.divide(i);
          const int at = t * plan_.runs * kRun + n;
          shared_floats(plan_.b)[at] = widen_one(a_.B.dtype, {bits.words[0]});
          shared_floats(plan_.c)[at] = widen_one(a_.C.dtype, {bits.words[1]});
        });
    share_out(
        count * plan_.channels,
        [&](int i) {
          const int64_t t = first + token_of(i);
          return Bits<2>{fetch_one(a_.x, own_offset(a_.x, t)).words[0],
                         kByHead ? 0 : fetch_one(a_.dt, own_offset(a_.dt, t)).words[0]};
        },
        [&](int i, const Bits<2>& bits) {
          shared_floats(plan_.x)[i] = widen_one(a_.x.dtype, {bits.words[0]});
          if (kByHead) return;
          shared_floats(plan_.steps)[i] =
              step_of(a_, widen_one(a_.dt.dtype, {bits.words[1]}), bias_);
        });
    if (const auto t = static_cast<int>(threadIdx.x); kByHead && t < count) {
      const float step = step_of(a_, given_step(a_, leg_.batch, first + t, head_, 0), bias_);
      shared_floats(plan_.steps)[t] = step;
      shared_floats(plan_.decays)[t] = exp(math_of(a_), step * largest_rate_);
    }
  }

  LASTBIT_DEVICE Run decays_of(int t, float step) const {
    if constexpr (kByHead) {
      return make_pack<kRun>([&](int) { return shared_floats(plan_.decays)[t]; });
    } else {
      const auto each = [&](const auto& exponential) {
        return make_pack<kRun>([&](int n) { return exponential(step * rates_[n]); });
      };
      const Math math = math_of(a_);
      if (math == Math::cuda_fast) return each([](float x) { return exp_fast(x); });
      if (math == Math::cuda_precise) return each([](float x) { return exp_precise(x); });
      if (magnitude(step * largest_rate_) <= kExpModerate) {
        return each([](float x) { return exp_portable_of_moderate(x); });
      }
      return each([](float x) { return any_exp(Math::portable, x); });
    }
  }

  template <bool kWhole>
  LASTBIT_DEVICE void advance(int count) {
#pragma unroll 1
    for (int t = 0; t < count; ++t) {
      const int keys = (t * plan_.runs + run_) * kRun;
      const int item = t * plan_.channels + row_;
      const float step = shared_floats(plan_.steps)[kByHead ? t : item];
      const Pack<kRows> x = read_shared<kRows>(shared_floats(plan_.x + item));
      const Run decays = decays_of(t, step);
      const Run b = read_shared<kRun>(shared_floats(plan_.b + keys));
#pragma unroll
      for (int r = 0; r < kRows; ++r) {
        const float input = step * x[r];
        state_[r] =
            make_pack<kRun>([&](int n) { return fma(state_[r][n], decays[n], input * b[n]); });
      }
      write_shared(
          shared_floats(plan_.sums + (t * plan_.runs + run_) * plan_.channels + row_),
          chain<kWhole>(state_, read_shared<kRun>(shared_floats(plan_.c + keys)), terms()));
    }
  }

  LASTBIT_DEVICE void finish(int64_t first, int count) const {
    share_out(
        own_ < width_ ? count * plan_.channels : 0,
        [&](int i) {
          if (!a_.z.present()) return Bits<2>{};
          return Bits<2>{fetch_one(a_.z, own_offset(a_.z, first + token_of(i))).words[0]};
        },
        [&](int i, const Bits<2>& bits) {
          const int sums = plan_.sums + token_of(i) * plan_.runs * plan_.channels + own_;
          float y = add_runs<1>(shared_floats(sums), plan_.runs, plan_.channels)[0];
          if (a_.D.present()) y = fma(skip_, shared_floats(plan_.x)[i], y);
          if (a_.z.present()) y = y * silu(math_of(a_), widen_one(a_.z.dtype, {bits.words[0]}));
          store(a_.y, own_offset(a_.y, first + token_of(i)), leg_.is_padding() ? 0.0F : y);
        });
  }

  const Problem& p_;
  const Args& a_;
  const Plan& plan_;
  Leg leg_;
  int64_t head_;
  int64_t group_;
  int64_t first_;  // Of the block's channels.
  int width_;
  int run_;
  int row_;
  int own_;
  float bias_;
  float skip_;
  float largest_rate_;  // With a decay for each head, the rate itself.
  Run rates_;
  Run state_[kRows];
};

template <bool kByHead>
__global__ void __launch_bounds__(kThreads, 2) selective_kernel(LASTBIT_IN_PLACE Problem problem) {
  Scan<kByHead>(problem).run();
}

}  // namespace

void run(const Args& a, Queue& queue) {
  if (a.B.width() > kThreads * kRun) {
    return queue.refuse("B", "on a GPU a last axis of at most ", kThreads * kRun, a.B.width());
  }
  const bool by_head = decays_by_head(a);
  const int64_t room = queue.attribute(cudaDevAttrMaxSharedMemoryPerBlockOptin) / sizeof(float);
  const Plan plan(a, by_head ? 2 : 1, room);
  const int64_t heads = a.x.shape[2];
  const int64_t passes = ceil_div(a.x.width(), plan.channels);
  const int64_t threads = round_up(most(plan.runs, 1) * plan.lanes, most(plan.channels, 2 * kWarp));
  const Serving serving = Serving::of(a, a.initial_state);
  queue.check_offsets(a.cu_seqlens, a.x.shape[1]);
  queue.check_serving(serving, a.cu_seqlens, a.x.shape[1]);
  for (int64_t round = 0; round < serving.rounds(a.x.shape[1]); ++round) {
    queue.launch(by_head ? selective_kernel<true> : selective_kernel<false>,
                 {sequence_count(a.cu_seqlens, a.x) * heads * passes, static_cast<int>(threads),
                  plan.floats * sizeof(float)},
                 {a, plan, Divisor(passes), Divisor(heads), Divisor(heads / a.B.shape[2]),
                  SmallDivisor(plan.entries), round});
  }
}

}  // namespace lastbit::detail::gpu
