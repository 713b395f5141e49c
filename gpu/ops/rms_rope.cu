#include "gpu/ops/rotary.cuh"

namespace lastbit::detail::gpu {
namespace {

/// The heads of `q`, then those of `k`: views of one projection are then read side by side.
struct Heads {
  Tensor q;
  Tensor k;
  Tensor cos;
  Tensor sin;
  float eps;

  constexpr int64_t count() const { return q.shape[2] + (k.present() ? k.shape[2] : 0); }
  LASTBIT_DEVICE float scale(float sum_of_squares) const {
    return rsqrt_ftz(sum_of_squares / static_cast<float>(q.shape[3]) + eps);
  }
};

constexpr int kAccumulators = 32;

/// dot32(x, x) of a head whose lanes hold N channels each, and zeros beyond its width. The
/// accumulators travel up the lanes, one group of 32 channels a step.
template <int N>
LASTBIT_DEVICE float sum_of_squares(const Pack<N>& x, const HeadGrid& grid) {
  constexpr int kGroup = kAccumulators / N;
  const int steps = (grid.width - 1) / kAccumulators;
  Pack<N> sums = make_pack<N>([&](int c) { return x[c] * x[c]; });
#pragma unroll 1
  for (int step = 0; step < steps; ++step) {
    sums = make_pack<N>(
        [&](int c) { return fma(x[c], x[c], __shfl_up_sync(kWholeWarp, sums[c], kGroup)); });
  }
#pragma unroll
  for (int half = kGroup / 2; half > 0; half /= 2) {
    sums =
        make_pack<N>([&](int c) { return sums[c] + __shfl_xor_sync(kWholeWarp, sums[c], half); });
  }
#pragma unroll
  for (int half = N / 2; half > 0; half /= 2) {
#pragma unroll
    for (int c = 0; c < half; ++c) sums[c] += sums[c + half];
  }
  const int first_lane = lane_index() >> grid.lane_bits << grid.lane_bits;
  return __shfl_sync(kWholeWarp, sums[0], first_lane + steps * kGroup);
}

template <DType kType>
__global__ void rms_rope_packed(LASTBIT_IN_PLACE Heads a, HeadGrid grid) {
  constexpr int N = lanes_of(kType);
  const HeadPlace at = grid.locate<N>();
  const int64_t q_token = offset_of(a.q, at.batch, at.token) + at.channel;
  const int64_t k_token = offset_of(a.k, at.batch, at.token, -a.q.shape[2]) + at.channel;
  char* addresses[kHeadsPerThread];
  Bits<N> heads[kHeadsPerThread] = {};
#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    const int64_t head = at.head + i * grid.groups.value();
    const bool in_q = head < a.q.shape[2];
    const int64_t offset = in_q ? q_token + head * a.q.strides[2] : k_token + head * a.k.strides[2];
    addresses[i] = static_cast<char*>(in_q ? a.q.data : a.k.data) + offset * size_of(kType);
    if (at.active && head < a.count()) heads[i] = fetch<N>(kType, addresses[i], 0);
  }
  const Rotation<N> r(a.cos, a.sin, at);
  const Pack<N> of_low = r.is_low ? r.cos : r.sin;
  const Pack<N> of_high = make_pack<N>([&](int c) { return r.is_low ? -r.sin[c] : r.cos[c]; });
#pragma unroll
  for (int i = 0; i < kHeadsPerThread; ++i) {
    const Pack<N> x = widen(kType, heads[i]);
    const float scale = a.scale(sum_of_squares(x, grid));
    Bits<N> own = narrow(kType, make_pack<N>([&](int c) { return x[c] * scale; }));
    const Bits<N> other = r.partner_of(kType, own);
    if (r.rotates) {
      const Pack<N> low = widen(kType, r.is_low ? Bits<N>(own) : Bits<N>(other));
      const Pack<N> high = widen(kType, r.is_low ? Bits<N>(other) : Bits<N>(own));
      own = narrow(
          kType, make_pack<N>([&](int c) { return fma(of_low[c], low[c], of_high[c] * high[c]); }));
    }
    if (at.active && at.head + i * grid.groups.value() < a.count()) {
      deposit(kType, addresses[i], 0, own);
    }
  }
}

/// A warp takes one head of `q`.
__global__ void rms_rope_strided(LASTBIT_IN_PLACE Heads a, Divisor heads, Divisor tokens) {
  const auto row = heads.divide(thread_index() / kWarp);
  const auto token = tokens.divide(row.quotient);
  const int64_t b = token.quotient;
  const int64_t t = token.remainder;
  if (b >= a.q.shape[0]) return;
  const int64_t first = offset_of(a.q, b, t, row.remainder);
  const auto at = [&](int64_t c) { return first + c * a.q.strides[3]; };
  float sum = 0;
  for (int64_t c = lane_index(); c < a.q.shape[3]; c += kWarp) {
    const float x = load(a.q, at(c));
    sum = fma(x, x, sum);
  }
  const float scale = a.scale(fold_lanes(sum));
  __syncwarp();
  const auto n = [&](int64_t c) { return round_to(a.q.dtype, load(a.q, at(c)) * scale); };
  const int64_t half = rotary_half(a.cos);
#pragma unroll 1
  for (int64_t c = lane_index(); c + half < a.q.shape[3]; c += kWarp) {
    float high = n(c + half);
    if (c < half) {
      const float low = n(c);
      store(a.q, at(c), fma(table_at(a.cos, b, t, c), low, -table_at(a.sin, b, t, c) * high));
      high = fma(table_at(a.sin, b, t, c + half), low, table_at(a.cos, b, t, c + half) * high);
    }
    store(a.q, at(c + half), high);
  }
}

void normalise(Queue& queue, const Heads& a) {
  if (!fits_a_warp(a.q, a.cos, a.sin)) {
    queue.launch(rms_rope_strided, threads_for(a.q.rows() * kWarp), a, Divisor(a.q.shape[2]),
                 Divisor(a.q.shape[1]));
    return;
  }
  const HeadGrid heads(a.q, a.count(), kAccumulators);
  queue.launch(with_constant(a.q.dtype, [](auto type) { return rms_rope_packed<type>; }),
               heads.grid(), a, heads);
}

}  // namespace

size_t scratch(const RmsRopeArgs& /*args*/) { return 0; }

Status run(const RmsRopeArgs& a, const Context& context) {
  Queue queue("rms_rope", context);
  const auto eps = static_cast<float>(a.eps.value_or(0));
  if (a.k.size() > 0 && a.q.dtype == a.k.dtype && fits_a_warp(a.q, a.cos, a.sin) &&
      fits_a_warp(a.k, a.cos, a.sin)) {
    normalise(queue, {a.q, a.k, a.cos, a.sin, eps});
  } else {
    for (const Tensor* heads : {&a.q, &a.k}) {
      if (heads->size() > 0) normalise(queue, {*heads, {}, a.cos, a.sin, eps});
    }
  }
  return queue.status();
}

}  // namespace lastbit::detail::gpu
