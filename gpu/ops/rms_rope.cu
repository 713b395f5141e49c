#include "gpu/ops/rotary.cuh"
#include "gpu/staging.cuh"

namespace lastbit::detail::gpu {
namespace {

/// `q` and `k` go into one launch, so that views of one projection are read side by side.
struct Heads {
  Tensor q;
  Tensor k;
  Tensor cos;
  Tensor sin;
  float eps;
  float width = static_cast<float>(q.shape[3]);
  /// 0 unless it is exact.
  float inverse_width = std::has_single_bit(static_cast<uint64_t>(q.shape[3])) ? 1 / width : 0;

  LASTBIT_HOST_DEVICE float scale(float sum_of_squares) const {
    return rsqrt_ftz(
        (inverse_width != 0 ? sum_of_squares * inverse_width : sum_of_squares / width) + eps);
  }
};

constexpr int kAccumulators = 32;
constexpr int kThreads = 128;
constexpr int kMostRounds = 4;
constexpr int kPacksPerRound = 2 * kThreads;

/// dot32(x, x) of a head in shared memory. Each pack of accumulators is a lane's.
template <DType kType>
LASTBIT_DEVICE float sum_of_squares(const void* head, int width, int flip) {
  constexpr int kLanes = lanes_of(kType);
  constexpr int kSummingLanes = kAccumulators / kLanes;
  Pack<kLanes> sums = {};
#pragma unroll 1
  for (int channel = lane_index() % kSummingLanes * kLanes; channel < width;
       channel += 2 * kAccumulators) {
    Bits<kLanes> bits[2] = {fetch<kLanes>(kType, head, channel ^ flip)};
    if (channel + kAccumulators < width)
      bits[1] = fetch<kLanes>(kType, head, (channel + kAccumulators) ^ flip);
#pragma unroll
    for (const Bits<kLanes>& pack : bits) {
      const Pack<kLanes> x = widen(kType, pack);
      sums = make_pack<kLanes>([&](int c) { return fma(x[c], x[c], sums[c]); });
    }
  }
#pragma unroll
  for (int half = kSummingLanes / 2; half > 0; half /= 2) {
    sums = make_pack<kLanes>(
        [&](int c) { return sums[c] + __shfl_xor_sync(kWholeWarp, sums[c], half); });
  }
#pragma unroll
  for (int half = kLanes / 2; half > 0; half /= 2) {
#pragma unroll
    for (int c = 0; c < half; ++c) sums[c] += sums[c + half];
  }
  return sums[0];
}

/// A group of lanes takes up to `rounds` heads, of `q` in the first `q_groups` groups and of `k` in
/// the others. They pass through shared memory, so that memory moves in order while each lane works
/// on two packs that rotate together, or on two neighbours that do not rotate.
template <DType kType>
__global__ void __launch_bounds__(kThreads, 7)
    rms_rope_packed(LASTBIT_IN_PLACE Heads a, HeadGrid grid, int64_t q_groups, int rounds) {
  constexpr int kLanes = lanes_of(kType);
  extern __shared__ uint4 shared[];
  const HeadPlace at = grid.locate();
  const auto width = static_cast<int>(a.q.shape[3]);
  const bool in_q = at.group < q_groups;
  const Tensor& x = in_q ? a.q : a.k;
  const int64_t first = in_q ? at.group : at.group - q_groups;
  const int64_t apart = in_q ? q_groups : grid.groups.value() - q_groups;
  const int64_t step = apart * x.strides[2] * size_of(kType);
  uint4* in_memory =
      reinterpret_cast<uint4*>(static_cast<char*>(x.data) +
                               offset_of(x, at.batch, at.token, first) * size_of(kType)) +
      at.lane;
  const auto next_head = [&](uint4* head) {
    return reinterpret_cast<uint4*>(reinterpret_cast<char*>(head) + step);
  };
  const int lanes = 1 << grid.lane_bits;
  const bool moves[] = {at.lane * kLanes < width, (at.lane + lanes) * kLanes < width};
  // Every other head of 128 bytes has its halves swapped, which spreads the lanes over the banks.
  const int flip = lanes == 4 ? lane_index() & 4 : 0;
  const int slots[] = {at.lane ^ flip, (at.lane + lanes) ^ flip};
  uint4* staged = shared + 2 * (threadIdx.x - at.lane);
  int count = 0;
  uint4* from = in_memory;
#pragma unroll 1
  for (int64_t head = first; at.active && head < x.shape[2];
       head += apart, from = next_head(from)) {
    uint4* const to = staged + count++ * kPacksPerRound;
    if (moves[0]) start_copy(to + slots[0], from);
    if (moves[1]) start_copy(to + slots[1], from + lanes);
  }
  close_copy_group();

  const auto half = static_cast<int>(rotary_half(a.cos));
  const bool rotates = at.lane * kLanes < half;
  const int low = rotates ? at.lane * kLanes : 2 * at.lane * kLanes;
  const int high = low + (rotates ? half : kLanes);
  Bits<kLanes> tables[4] = {};
  if (rotates && at.active) {
#pragma unroll
    for (int i = 0; i < 4; ++i)
      tables[i] = fetch_table<kLanes>(i < 2 ? a.cos : a.sin, at, i % 2 == 0 ? low : high);
  }
  const Pack<kLanes> cos[] = {widen(a.cos.dtype, tables[0]), widen(a.cos.dtype, tables[1])};
  const Pack<kLanes> sin[] = {widen(a.sin.dtype, tables[2]), widen(a.sin.dtype, tables[3])};
  await_copy_groups<0>();

#pragma unroll 1
  for (int round = 0; round < rounds;
       ++round, staged += kPacksPerRound, in_memory = next_head(in_memory)) {
    const Pack<kLanes> inputs[] = {
        widen(kType, fetch<kLanes>(kType, staged, low ^ flip * kLanes)),
        widen(kType, fetch<kLanes>(kType, staged, high ^ flip * kLanes))};
    const float scale = a.scale(sum_of_squares<kType>(staged, width, flip * kLanes));
    const auto normalised = [&](const Pack<kLanes>& values) {
      return narrow(kType, make_pack<kLanes>([&](int c) { return values[c] * scale; }));
    };
    Bits<kLanes> results[] = {normalised(inputs[0]), normalised(inputs[1])};
    if (rotates) {
      const Pack<kLanes> n[] = {widen(kType, results[0]), widen(kType, results[1])};
      results[0] = narrow(kType, make_pack<kLanes>([&](int c) {
                            return fma(cos[0][c], n[0][c], -sin[0][c] * n[1][c]);
                          }));
      results[1] = narrow(kType, make_pack<kLanes>([&](int c) {
                            return fma(sin[1][c], n[0][c], cos[1][c] * n[1][c]);
                          }));
    }
    __syncwarp();
    deposit(kType, staged, low ^ flip * kLanes, results[0]);
    deposit(kType, staged, high ^ flip * kLanes, results[1]);
    __syncwarp();
    if (round < count && moves[0]) in_memory[0] = staged[slots[0]];
    if (round < count && moves[1]) in_memory[lanes] = staged[slots[1]];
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

bool fits_a_warp(const Tensor& x, const Tensor& cos, const Tensor& sin) {
  return is_head_of_packs(x, cos, sin, 2 * kWarp);
}

void normalise(Queue& queue, const Heads& a) {
  if (!fits_a_warp(a.q, a.cos, a.sin)) {
    queue.launch(rms_rope_strided, threads_for(a.q.rows() * kWarp), a, Divisor(a.q.shape[2]),
                 Divisor(a.q.shape[1]));
    return;
  }
  // A small input is cut finer, so that it still fills the device.
  const auto rounds =
      static_cast<int>(clamp(a.q.size() >> 20, 1, least(a.q.shape[2], kMostRounds)));
  const int64_t q_groups = ceil_div(a.q.shape[2], rounds);
  const int lanes = lanes_of(a.q.dtype);
  const HeadGrid heads(a.q, q_groups + ceil_div(a.k.shape[2], rounds),
                       most(ceil_div(a.q.width(), 2 * lanes), kAccumulators / lanes));
  queue.launch(with_constant(a.q.dtype, [](auto type) { return rms_rope_packed<type>; }),
               {heads.grid(kThreads).blocks, kThreads, rounds * kPacksPerRound * sizeof(uint4)}, a,
               heads, q_groups, rounds);
}

}  // namespace

void run(const RmsRopeArgs& a, Queue& queue) {
  const auto eps = static_cast<float>(a.eps.value_or(0));
  if (a.k.size() > 0 && a.q.dtype == a.k.dtype && fits_a_warp(a.q, a.cos, a.sin) &&
      fits_a_warp(a.k, a.cos, a.sin)) {
    normalise(queue, {a.q, a.k, a.cos, a.sin, eps});
  } else {
    for (const Tensor* heads : {&a.q, &a.k}) {
      if (heads->size() > 0) normalise(queue, {*heads, {}, a.cos, a.sin, eps});
    }
  }
}

}  // namespace lastbit::detail::gpu
