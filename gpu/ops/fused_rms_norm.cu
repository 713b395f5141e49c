// A team takes a line: a row, or one of its groups. Its first warp sums the squares.

#include "ops/fused_rms_norm/common.hpp"

#include "gpu/logistic.cuh"
#include "gpu/rows.cuh"
#include "gpu/team.cuh"

namespace lastbit::detail::gpu {
namespace {

using namespace fused_norm;

static_assert(kSumOrder.lanes == kWarp && kSumGroup == 4, "the last additions are written out");
constexpr int64_t kLongRow = kSumOrder.long_row;

constexpr int kThreads = 128;
/// Up to this width a line has a warp, and up to the next a block, with the line in shared memory.
constexpr int64_t kWarpWidth = 512;
constexpr int64_t kStagedWidth = 47 << 8;

template <class Format>
class Line {
 public:
  static constexpr int kLanes = Format::kLanes;
  using Values = Pack<kLanes>;

  struct Fetched {
    Bits<kLanes> x, residual, gate;
  };

  LASTBIT_DEVICE Line(const Args& a, int64_t row, int64_t first)
      : a_(a),
        x_(a.x, row),
        residual_(a.residual, row),
        gate_(a.gate, row),
        row_(row),
        first_(first) {}

  LASTBIT_DEVICE Bits<kLanes> fetch_gate(int64_t i) const { return gate_.bits(first_ + i); }
  LASTBIT_DEVICE Fetched fetch_input(int64_t i) const {
    return {x_.bits(first_ + i),
            a_.residual.present() ? residual_.bits(first_ + i) : Bits<kLanes>{},
            gates_before(a_) ? fetch_gate(i) : Bits<kLanes>{}};
  }

  /// What is normalised. With `writes`, it stores the sum with the residual on the way.
  LASTBIT_DEVICE Values input(const Fetched& fetched, int64_t i, bool writes) const {
    Values v = widen(x_.dtype(), fetched.x);
    if (a_.residual.present()) {
      const Values residual = widen(residual_.dtype(), fetched.residual);
      v = rounded(residual_.dtype(), make_pack<kLanes>([&](int j) { return v[j] + residual[j]; }));
      if (writes && a_.summed.present()) RowPacks<Format>(a_.summed, row_).store(first_ + i, v);
    }
    return gates_before(a_) ? gated(v, fetched.gate) : v;
  }

  LASTBIT_DEVICE Values output(Values v, float scale, int64_t i, const Bits<kLanes>& gate) const {
    v = make_pack<kLanes>([&](int j) { return v[j] * scale; });
    if (a_.round_before_weight) v = rounded(x_.dtype(), v);
    if (a_.weight.present()) {
      const Values w = RowPacks<Mixed<kLanes>>(a_.weight, 0).load(first_ + i);
      v = make_pack<kLanes>(
          [&](int j) { return v[j] * (a_.one_plus_weight ? 1.0F + w[j] : w[j]); });
    }
    if (rounds_after_weight(a_)) v = rounded(x_.dtype(), v);
    return gates_after(a_) ? gated(v, gate) : v;
  }

 private:
  LASTBIT_DEVICE Values gated(const Values& v, const Bits<kLanes>& bits) const {
    const Values gate = activated(a_.gate_function, math_of(a_), widen(gate_.dtype(), bits));
    return make_pack<kLanes>([&](int j) { return v[j] * gate[j]; });
  }

  const Args& a_;
  RowPacks<Format> x_, residual_, gate_;
  int64_t row_;
  int64_t first_;
};

/// A warp's sum in the order of `row_sum`. group(i) gives kSumGroup elements, and one(i) one.
template <class Group, class One>
LASTBIT_DEVICE float squares_of(int64_t width, const Group& group, const One& one) {
  const int64_t whole = width < kLongRow ? 0 : width - width % kSumGroup;
  Pack<kSumGroup> totals = {};
#pragma unroll 2
  for (int64_t i = int64_t{kSumGroup} * lane_index(); i < whole; i += int64_t{kSumGroup} * kWarp) {
    const Pack<kSumGroup> v = group(i);
    totals = make_pack<kSumGroup>([&](int j) { return totals[j] + v[j] * v[j]; });
  }
#pragma unroll 1
  for (int64_t i = whole + lane_index(); i < width; i += kWarp) {
    const float v = one(i);
    totals[0] += v * v;
  }
  return fold_lanes(((totals[0] + totals[1]) + totals[2]) + totals[3]);
}

template <class Format, bool kIsBlock>
__global__ void staged_kernel(LASTBIT_IN_PLACE Args a, int64_t lines, Divisor groups, int width) {
  constexpr int kLanes = Format::kLanes;
  extern __shared__ uint4 shared[];
  const Team<kIsBlock> team;
  if (team.index() >= lines) return;
  const auto [row, group] = groups.divide(team.index());
  const Line<Format> line(a, row, group * width);
  float* const staged = reinterpret_cast<float*>(shared) + team.place() * width;
  const int own = kLanes * team.member;
  const int step = kLanes * team.size;
  // Each pack is requested a turn before it is used.
  Bits<kLanes> gate = gates_after(a) && own < width ? line.fetch_gate(own) : Bits<kLanes>{};
  typename Line<Format>::Fetched next = {};
  if (own < width) next = line.fetch_input(own);
#pragma unroll 1
  for (int i = own; i < width; i += step) {
    const auto fetched = next;
    if (i + step < width) next = line.fetch_input(i + step);
    write_shared(staged + i, line.input(fetched, i, true));
  }
  team.meet();
  float scale = 0;
  if (team.member < kWarp) {
    const float squares = squares_of(
        width, [&](int64_t i) { return read_shared<kSumGroup>(staged + i); },
        [&](int64_t i) { return staged[i]; });
    scale = rsqrt_approx(mean_plus_eps(a, squares, width));
  }
  scale = team.shared_by_first(scale);
  const RowPacks<Format> y(a.y, row);
#pragma unroll 1
  for (int i = own; i < width; i += step) {
    const Bits<kLanes> fetched = gate;
    if (gates_after(a) && i + step < width) gate = line.fetch_gate(i + step);
    const auto v = read_shared<kLanes>(staged + i);
    y.store(group * width + i, line.output(v, scale, i, fetched));
  }
}

/// The common forms, with one dtype, no groups and no residual. A warp holds `kLines` rows of at
/// most `kTurns` turns in registers, and requests them all at once.
template <DType kType, int kTurns, int kLines, bool kHasGate>
__global__ void held_kernel(LASTBIT_IN_PLACE Args a, int64_t rows, int width) {
  using Values = Pack<kSumGroup>;
  const int64_t first = Team<false>().index() * kLines;
  const auto column = [&](int turn) { return kSumGroup * (turn * kWarp + lane_index()); };
  const auto is_inside = [&](int line, int turn) {
    return first + line < rows && column(turn) < width;
  };
  const auto offset = [&](const Tensor& t, int line, int turn) {
    return (first + line) * t.strides[0] + column(turn);
  };
  Bits<kSumGroup> x[kLines][kTurns] = {};
  Bits<kSumGroup> gates[kLines][kTurns] = {};
#pragma unroll
  for (int i = 0; i < kLines * kTurns; ++i) {
    const int line = i / kTurns;
    const int turn = i % kTurns;
    if (!is_inside(line, turn)) continue;
    x[line][turn] = fetch<kSumGroup>(kType, a.x.data, offset(a.x, line, turn));
    if (kHasGate)
      gates[line][turn] = fetch<kSumGroup>(kType, a.gate.data, offset(a.gate, line, turn));
  }
  float scales[kLines];
#pragma unroll
  for (int line = 0; line < kLines; ++line) {
    Values totals = {};
#pragma unroll
    for (int turn = 0; turn < kTurns; ++turn) {
      const Values v = widen(kType, x[line][turn]);
      totals = make_pack<kSumGroup>([&](int j) { return totals[j] + v[j] * v[j]; });
    }
    const float squares = fold_lanes(((totals[0] + totals[1]) + totals[2]) + totals[3]);
    scales[line] = rsqrt_approx(mean_plus_eps(a, squares, width));
  }
  const float added = a.one_plus_weight ? 1.0F : -0.0F;
#pragma unroll
  for (int turn = 0; turn < kTurns; ++turn) {
    if (column(turn) >= width) break;
    const Values w = widen(kType, fetch<kSumGroup>(kType, a.weight.data, column(turn)));
#pragma unroll
    for (int line = 0; line < kLines; ++line) {
      Values v = widen(kType, x[line][turn]);
      v = make_pack<kSumGroup>([&](int j) { return v[j] * scales[line]; });
      if (a.round_before_weight) v = rounded(kType, v);
      v = make_pack<kSumGroup>([&](int j) { return v[j] * (added + w[j]); });
      if (kHasGate) {
        if (a.round_before_weight) v = rounded(kType, v);
        const Values gate = silu_of(Math::cuda_precise, widen(kType, gates[line][turn]));
        v = make_pack<kSumGroup>([&](int j) { return v[j] * gate[j]; });
      }
      if (is_inside(line, turn))
        deposit(kType, a.y.data, offset(a.y, line, turn), narrow(kType, v));
    }
  }
}

/// Queues `held_kernel` if it serves the call, whose rows are whole packs.
bool queue_held(Queue& queue, const Args& a) {
  constexpr int kTurn = kSumGroup * kWarp;
  constexpr int kHeads = 4;
  constexpr int kMostTurns = 16;
  const int64_t width = a.x.width();
  const bool is_head = width == kTurn;
  const bool has_usual_gate = is_head && gates_after(a) && a.gate.dtype == a.x.dtype &&
                              a.gate_function == GateFunction::silu &&
                              math_of(a) == Math::cuda_precise;
  if (a.x.rank != 2 || a.groups != 1 || a.residual.present() || !a.weight.present() ||
      a.weight.dtype != a.x.dtype || a.y.dtype != a.x.dtype || width < kLongRow ||
      width > kTurn * kMostTurns || (a.gate.present() && !has_usual_gate)) {
    return false;
  }
  const auto kernel = with_constant(a.x.dtype, [&](auto type) {
    if (!is_head) return held_kernel<type, kMostTurns, 1, false>;
    return has_usual_gate ? held_kernel<type, 1, kHeads, true>
                          : held_kernel<type, 1, kHeads, false>;
  });
  const int64_t warps = ceil_div(a.x.rows(), is_head ? kHeads : 1);
  queue.launch(kernel, threads_for(warps * kWarp, kThreads), a, a.x.rows(),
               static_cast<int>(width));
  return true;
}

/// For any layout and width. A warp computes its line twice.
__global__ void strided_kernel(LASTBIT_IN_PLACE Args a, int64_t lines, Divisor groups) {
  if (Team<false>().index() >= lines) return;
  const int64_t width = group_width(a);
  const auto [row, group] = groups.divide(Team<false>().index());
  const Line<Mixed<1>> line(a, row, group * width);
  const auto one = [&](int64_t i) { return line.input(line.fetch_input(i), i, false)[0]; };
  const float squares = squares_of(
      width, [&](int64_t i) { return make_pack<kSumGroup>([&](int j) { return one(i + j); }); },
      one);
  const float scale = rsqrt_approx(mean_plus_eps(a, squares, width));
  const RowPacks<Mixed<1>> y(a.y, row);
  __syncwarp();
#pragma unroll 1
  for (int64_t i = lane_index(); i < width; i += kWarp) {
    const Bits<1> gate = gates_after(a) ? line.fetch_gate(i) : Bits<1>{};
    y.store(group * width + i,
            line.output(line.input(line.fetch_input(i), i, true), scale, i, gate));
  }
}

}  // namespace

void run(const Args& args, Queue& queue) {
  Args a = args;
  merge_rows({&a.x, &a.residual, &a.gate, &a.y, &a.summed});
  const int64_t width = group_width(a);
  const int64_t lines = a.y.rows() * a.groups;
  const auto is_like_x = [&](const Tensor& t) { return !t.present() || t.dtype == a.x.dtype; };
  const auto fits = [&](int lanes) {
    return width % lanes == 0 &&
           are_whole_packs(lanes, a.x, a.weight, a.residual, a.gate, a.y, a.summed);
  };
  if (width > kStagedWidth || !fits(kSumGroup)) {
    return queue.launch(strided_kernel, threads_for(lines * kWarp, kThreads), a, lines,
                        Divisor(a.groups));
  }
  if (queue_held(queue, a)) return;
  const bool has_block = width > kWarpWidth;
  auto kernel =
      has_block ? staged_kernel<Mixed<kSumGroup>, true> : staged_kernel<Mixed<kSumGroup>, false>;
  if (is_like_x(a.residual) && is_like_x(a.gate) && is_like_x(a.y) &&
      (!has_block || fits(lanes_of(a.x.dtype)))) {
    kernel = with_constant(a.x.dtype, [&](auto type) {
      return has_block ? staged_kernel<Packed<type>, true>
                       : staged_kernel<Packed<type, kSumGroup>, false>;
    });
  }
  const int64_t teams = has_block ? 1 : kThreads / kWarp;
  queue.launch(
      kernel,
      {ceil_div(lines, teams), kThreads, static_cast<size_t>(teams * width) * sizeof(float)}, a,
      lines, Divisor(a.groups), static_cast<int>(width));
}

}  // namespace lastbit::detail::gpu
