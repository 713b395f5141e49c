// A *line* is what one norm spans: a row, or one of its groups. A few lines at a time are widened
// into a buffer, and each step of the formula is a pass over that. Lines that suit across.hpp lie
// transposed there, and are then counted group by group.

#include "ops/fused_rms_norm/common.hpp"

#include <algorithm>

#include "simd/math/functions.hpp"
#include "simd/ops/sums/order.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using namespace fused_norm;

struct Plan {
  Args a;
  int64_t width;
  int64_t pitch;
  int64_t neighbours;  // The lines that lie evenly spaced.
  int64_t lines;       // The most at a time.
  bool across;
  bool fetches = a.x.size() * size_of(a.x.dtype) >= least_prefetched_bytes();

  explicit Plan(const Args& args)
      : a(args), width(group_width(args)), pitch(round_up(width, pair_lanes())) {
    for (Tensor* t : {&a.x, &a.residual, &a.gate, &a.y, &a.summed}) {
      if (t->rank == 1) *t = t->unsqueeze(0);
    }
    merge_rows({&a.x, &a.residual, &a.gate, &a.y, &a.summed});
    neighbours = a.groups > 1 ? a.groups : a.x.shape[a.x.rank - 2];
    lines = std::clamp<int64_t>(kRowGroupArea / pitch, 1, std::min(kMaxGroupRows, neighbours));
    across = suits_across(a.x, width, kSumOrder.long_row);
    if (across) neighbours = a.x.shape[a.x.rank - 2], lines = kAcross;
  }

  int64_t group_of(int64_t line) const { return across ? line / a.x.rows() : line % a.groups; }

  Grid lines_of(const Tensor& t, int64_t first) const {
    if (across) return rows_at(t, first % a.x.rows()).at(0, group_of(first) * width);
    if (a.groups == 1) return rows_at(t, first);
    return grid_at(t, row_offset(t, first / a.groups) + first % a.groups * width * t.step(),
                   width * t.step(), t.step());
  }
};

struct Buffers {
  const Plan& plan;
  Carver<> carver;
  float* values = carver.take(plan.lines, plan.pitch);
  float* others = carver.take(plan.lines, plan.pitch);  // The residual, and then the gate.
};

/// Each group's factors, which are ones without a weight.
void widen_weights(const Plan& plan, float* weights) {
  const Tensor& weight = plan.a.weight;
  const int64_t count = plan.a.groups * plan.pitch;
  if (!weight.present()) return static_cast<void>(std::fill_n(weights, count, 1.0F));
  load_rows(grid_at(weight, 0, plan.width * weight.step(), weight.step()), weights, plan.pitch,
            plan.a.groups, plan.width);
  if (!plan.a.one_plus_weight) return;
  map(weights, weights, count, [](VF w) HWY_ATTR { return hn::Add(splat(1.0F), w); });
}

/// `kType` is that of `x`.
template <DType kType>
class Lines {
 public:
  Lines(const Buffers& buffers, int64_t first, int64_t count)
      : plan_(buffers.plan),
        a_(plan_.a),
        values_(buffers.values),
        others_(buffers.others),
        first_(first),
        count_(count) {}

  void normalise(const float* weights, bool stream) const {
    load(a_.x, values_);
    if (a_.residual.present()) add_residual();
    if (a_.gate.present()) {
      load(a_.gate, others_);
      activate(a_.gate_function, math_of(a_), others_, others_, size());
    }
    if (gates_before(a_)) combine([](VF value, VF gate) HWY_ATTR { return hn::Mul(value, gate); });
    if (plan_.across) return finish_across(weights + plan_.group_of(first_) * plan_.pitch);
    HWY_ALIGN float scales[kMaxGroupRows] = {};
    for (int64_t line = 0; line < count_; ++line) {
      const float squares = sum_of_row<DType::f32, true>(values_ + line * plan_.pitch, plan_.width);
      scales[line] = mean_plus_eps(a_, squares, plan_.width);
    }
    apply(Function::rsqrt_approx, scales, scales, round_up(count_, pair_lanes()));
    finish(scales, weights, stream);
  }

 private:
  int64_t size() const { return plan_.across ? plan_.width * kAcross : count_ * plan_.pitch; }

  void load(const Tensor& t, float* to) const {
    const Grid lines = plan_.lines_of(t, first_);
    if (!plan_.across) return load_rows(lines, to, plan_.pitch, count_, plan_.width);
    if (count_ < kAcross) fill_zeros(to, size());
    copy_grid(lines, across_grid(to, DType::f32), count_, plan_.width);
  }

  void store_values(const Tensor& t) const {
    const Grid lines = plan_.lines_of(t, first_);
    plan_.across ? store_rows(values_, kAcross, lines.transposed(), plan_.width, count_)
                 : store_rows(values_, plan_.pitch, lines, count_, plan_.width);
  }

  template <class Function>
  HWY_INLINE void combine(const Function& function) const {
    float* const values = values_;
    const float* const others = others_;
    for_each_vector(size(), [&](int64_t i) HWY_ATTR {
      hn::Store(function(hn::Load(df, values + i), hn::Load(df, others + i)), df, values + i);
    });
  }

  void add_residual() const {
    load(a_.residual, others_);
    if (a_.residual.dtype == kType) {
      combine([](VF x, VF r) HWY_ATTR { return round_to<kType>(hn::Add(x, r)); });
    } else {
      combine([](VF x, VF r) HWY_ATTR { return hn::Add(x, r); });
    }
    if (a_.summed.present()) store_values(a_.summed);
  }

  /// The steps from a value to its output.
  struct Ending {
    bool rounds_before;
    bool gates;
    bool rounds_after;

    explicit Ending(const Args& a)
        : rounds_before(a.round_before_weight),
          gates(gates_after(a)),
          rounds_after(rounds_after_weight(a) && (gates || a.y.dtype != kType)) {}

    HWY_INLINE VF operator()(const float* value, VF scale, VF weight, const float* gate) const {
      VF v = hn::Mul(hn::Load(df, value), scale);
      if (rounds_before) v = round_to<kType>(v);
      v = hn::Mul(v, weight);
      if (rounds_after) v = round_to<kType>(v);
      return gates ? hn::Mul(v, hn::Load(df, gate)) : v;
    }
  };

  void finish_across(const float* weights) const {
    const int64_t width = plan_.width;
    HWY_ALIGN float scales[kAcross];
    for (int64_t line = 0; line < kAcross; line += pair_lanes()) {
      VF a, b;
      sum_across<DType::f32, true>(values_ + line, kAcross, width, a, b);
      store_pair<DType::f32, true>(a, b, scales + line);
    }
    for (float& scale : scales) scale = mean_plus_eps(a_, scale, width);
    apply(Function::rsqrt_approx, scales, scales, kAcross);
    const Ending ending(a_);
    float* const values = values_;
    const float* const gate = others_;
    for (int64_t line = 0; line < kAcross; line += lanes()) {
      const VF scale = hn::Load(df, scales + line);
      for (int64_t c = 0, i = line; c < width; ++c, i += kAcross) {
        hn::Store(ending(values + i, scale, splat(weights[c]), gate + i), df, values + i);
      }
    }
    store_values(a_.y);
  }

  /// The next lines of an input, in bytes.
  struct Upcoming {
    uintptr_t first = 0;
    uintptr_t line = 0;
    uintptr_t element = 0;  // 0 if there is nothing to fetch.
  };
  Upcoming upcoming(const Tensor& t) const {
    if (!t.present() || t.step() != 1) return {};
    const Grid grid = plan_.lines_of(t, first_);
    const uintptr_t line = grid.row_step_bytes();
    return {reinterpret_cast<uintptr_t>(grid.data) + line * static_cast<uintptr_t>(count_), line,
            static_cast<uintptr_t>(size_of(t.dtype))};
  }

  void finish(const float* scales, const float* weights, bool stream) const {
    const Grid y = plan_.lines_of(a_.y, first_);
    const bool direct = y.dtype == kType && y.step == 1 && plan_.pitch == plan_.width;
    const Ending ending(a_);
    const int64_t pitch = plan_.pitch;
    stream = stream && direct && is_aligned(y);
    const bool fetches = plan_.fetches;
    const Upcoming inputs[] = {upcoming(a_.x), upcoming(a_.residual), upcoming(a_.gate)};
    // Lines that are groups never reach into the next row.
    const int64_t weight_pitch = a_.groups > 1 ? pitch : 0;
    weights += plan_.group_of(first_) * pitch;
    for (int64_t line = 0; line < count_; ++line) {
      float* const values = values_ + line * pitch;
      const float* const gate = others_ + line * pitch;
      const float* const weight = weights + line * weight_pitch;
      auto* const to = direct ? y.element<Raw<kType>>(line) : nullptr;
      const VF scale = splat(scales[line]);
      const auto result = [&](int64_t i) HWY_ATTR {
        return ending(values + i, scale, hn::Load(df, weight + i), gate + i);
      };
      for (int64_t i = 0; i < pitch; i += pair_lanes()) {
        for (const Upcoming& next : inputs) {
          if (!fetches || next.element == 0) continue;
          const uintptr_t at = next.first + next.line * static_cast<uintptr_t>(line) +
                               next.element * static_cast<uintptr_t>(i);
          prefetch<Cache::second>(at);
          if (4 * pair_lanes() > kCacheLine && next.element == 4)
            prefetch<Cache::second>(at + kCacheLine);
        }
        VF a = result(i);
        VF b = result(i + lanes());
        if (direct) pair_of<kType>(a, b, a, b);
        direct ? store_pair<kType>(a, b, to + i, stream)
               : store_pair<DType::f32, true>(a, b, values + i);
      }
    }
    if (!direct) store_values(a_.y);
  }

  const Plan& plan_;
  const Args& a_;
  float* values_;
  float* others_;
  int64_t first_;
  int64_t count_;
};

}  // namespace

Scratch scratch(const Args& args) {
  const Plan plan(args);
  Carver<> weights(nullptr);
  weights.take(args.groups, plan.pitch);
  return {weights.bytes(), Buffers{plan, nullptr}.carver.bytes()};
}

void run(const Args& args, const Launch& launch) {
  const Plan plan(args);
  auto* const weights = reinterpret_cast<float*>(launch.shared_scratch);
  widen_weights(plan, weights);
  const bool stream =
      args.y.data != args.x.data && launch.streams(args.y.size() * size_of(args.y.dtype));
  const auto work = [&](int64_t first, int64_t end, int worker) HWY_ATTR {
    const Buffers buffers{plan, launch.worker_scratch(worker)};
    for (int64_t count = 0; first < end; first += count) {
      count = std::min({plan.lines, end - first, plan.neighbours - first % plan.neighbours});
      with_dtype(args.x.dtype, [&]<DType kType>() HWY_ATTR {
        Lines<kType>(buffers, first, count).normalise(weights, stream);
      });
    }
    if (stream) hwy::FlushStream();
  };
  for_each_range(launch, args.y.rows() * args.groups, plan.width * (args.gate.present() ? 12 : 4),
                 work, plan.lines);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
