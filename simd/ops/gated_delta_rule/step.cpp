// Decoding with the gated delta rule. One token's time goes into moving the state, so each of its
// two layouts has a kernel that walks it in the order of memory.

#include <algorithm>
#include <utility>

#include "simd/math/functions.hpp"
#include "simd/ops/gated_delta_rule/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = GatedDeltaRuleArgs;

/// A head's states and its entries in the workspace.
struct HeadStep {
  const void* from;
  int64_t from_stride;
  void* to;
  int64_t to_stride;
  int64_t key_width;
  int64_t value_width;
  const float* q;
  const float* k;
  float* values;  // v, then u, then y.
  float* work;
  const float* decay;  // One, or one for each key channel.
  float beta;
};

/// Adds the rows [first, end), one run of dot16, to `totals` for the vectors `kVector` from
/// `column` on. element(row, column) gives a vector of the state.
template <class Element, int... kVector>
HWY_INLINE void add_run(int64_t first, int64_t end, int64_t column, const float* factors,
                        float* totals, const Element& element,
                        std::integer_sequence<int, kVector...> /*vectors*/) {
  const auto chain = [&](auto... run) HWY_ATTR {
#pragma GCC unroll 1
    for (int64_t row = first; row < end; ++row) {
      const VF factor = splat(factors[row]);
      ((run = hn::MulAdd(element(row, column + kVector * lanes()), factor, run)), ...);
    }
    float* const total = totals + column;
    (hn::Store(hn::Add(hn::Load(df, total + kVector * lanes()), run), df,
               total + kVector * lanes()),
     ...);
  };
  chain((static_cast<void>(kVector), hn::Zero(df))...);
}

/// dot16 down every column of a [K, V] state.
template <class Element>
HWY_INLINE void dot_columns(const HeadStep& h, const float* factors, float* totals,
                            const Element& element) {
  constexpr int kWide = 8;
  fill_zeros(totals, h.value_width);
  for (int64_t first = 0; first < h.key_width; first += kDotRun) {
    const int64_t end = std::min(h.key_width, first + kDotRun);
    int64_t column = 0;
    for (; column + kWide * lanes() <= h.value_width; column += kWide * lanes()) {
      add_run(first, end, column, factors, totals, element,
              std::make_integer_sequence<int, kWide>());
    }
    for (; column < h.value_width; column += pair_lanes()) {
      add_run(first, end, column, factors, totals, element, std::integer_sequence<int, 0, 1>());
    }
  }
}

template <bool kByKey>
HWY_FLATTEN void step_key_major(HeadStep h) {
  const auto* const from = static_cast<const float*>(h.from);
  auto* const to = static_cast<float*>(h.to);
  const VF common = splat(*h.decay);
  const auto decayed = [&](int64_t row, int64_t column) HWY_ATTR {
    return hn::Mul(hn::LoadU(df, from + row * h.from_stride + column),
                   kByKey ? splat(h.decay[row]) : common);
  };
  float* const u = h.work;
  dot_columns(h, h.k, u, decayed);
  for (int64_t j = 0; j < h.value_width; j += lanes()) {
    const VF error = hn::Sub(hn::Load(df, h.values + j), hn::Load(df, u + j));
    hn::Store(hn::Mul(splat(h.beta), error), df, u + j);
  }
  dot_columns(h, h.q, h.values, [&](int64_t row, int64_t column) HWY_ATTR {
    const VF s = hn::MulAdd(splat(h.k[row]), hn::Load(df, u + column), decayed(row, column));
    hn::StoreU(s, df, to + row * h.to_stride + column);
    return s;
  });
  // A NaN in the state shows in y, so the stores above need not look for one.
  for (int64_t j = 0; j < h.value_width; j += pair_lanes()) {
    if (HWY_UNLIKELY(any_nan(hn::Load(df, h.values + j), hn::Load(df, h.values + j + lanes())))) {
      make_canonical(to + j, h.to_stride, h.key_width, pair_lanes());
    }
  }
}

/// The square of a [V, K] state at `column` and `row`. Unless `kWhole`, the state ends within it.
template <bool kByKey, DType kType, bool kWhole>
struct StateSquare {
  /// The `i`th of its columns, decayed; they are read in order.
  static HWY_INLINE VF decayed(RowWalk<const Raw<kType>>& reader, int64_t i, int64_t rows,
                               VF decay) {
    return hn::Mul(kWhole ? load<kType>(reader.next(i)) : load_n<kType>(reader.next(i), rows),
                   decay);
  }

  /// Chains its terms of S^T k onto `run`, and keeps its transposed copy.
  static HWY_INLINE VF recall(const HeadStep h, int64_t column, int64_t row, VF run) {
    const int64_t columns = h.value_width - column;
    const int64_t rows = h.key_width - row;
    const VF decay = kByKey ? hn::Load(df, h.decay + row) : splat(*h.decay);
    float* const work = h.work + row * lanes();
    const float* const k = h.k + row;
    RowWalk reader(static_cast<const Raw<kType>*>(h.from) + column * h.from_stride + row,
                   h.from_stride);
    transpose_square(
        [&](int64_t i) HWY_ATTR {
          return kWhole || i < columns ? decayed(reader, i, rows, decay) : hn::Zero(df);
        },
        [&](int64_t i, VF s) HWY_ATTR {
          hn::Store(s, df, work + i * lanes());
          if (kWhole || i < rows) run = hn::MulAdd(s, splat(k[i]), run);
        });
    return run;
  }

  /// Writes it, and chains its terms of S^T q onto `run`.
  static HWY_INLINE VF update(const HeadStep h, int64_t column, int64_t row, VF u, VF run) {
    const int64_t columns = h.value_width - column;
    const int64_t rows = h.key_width - row;
    const VF decay = kByKey ? hn::Load(df, h.decay + row) : splat(*h.decay);
    const VF k = hn::Load(df, h.k + row);
    const auto* const from = static_cast<const Raw<kType>*>(h.from) + column * h.from_stride;
    RowWalk reader(from + row, h.from_stride);
    RowWalk writer(static_cast<Raw<kType>*>(h.to) + column * h.to_stride + row, h.to_stride);
    const int64_t side = lanes();
#pragma GCC unroll 16
    for (int64_t i = 0; i < side; ++i) {
      if (i * lanes() % kLineFloats == 0)
        prefetch<Cache::second>(from, size_of(kType) * lanes() * (h.from_stride + row + i));
      if (kWhole || i < columns) {
        const VF s = hn::MulAdd(k, splat(h.values[column + i]), decayed(reader, i, rows, decay));
        kWhole ? store<kType, kType == DType::f32>(s, writer.next(i))
               : store_n<kType>(s, writer.next(i), rows);
      }
      if (kWhole || i < rows) {
        const VF s = hn::MulAdd(splat(h.k[row + i]), u, hn::Load(df, h.work + (row + i) * lanes()));
        run = hn::MulAdd(s, splat(h.q[row + i]), run);
      }
    }
    return run;
  }
};

/// The dot products use a transposed copy. Updating both is cheaper than transposing back.
template <bool kByKey, DType kType>
HWY_FLATTEN void step_value_major(const HeadStep h) {
  using Whole = StateSquare<kByKey, kType, true>;
  using Part = StateSquare<kByKey, kType, false>;
  for (int64_t column = 0; column < h.value_width; column += lanes()) {
    const int64_t columns = std::min(lanes(), h.value_width - column);
    const int64_t whole = columns == lanes() ? h.key_width & -lanes() : 0;
    const VF recalled = dot_squares(h.key_width, [&](int64_t row, VF run) HWY_ATTR {
      if (HWY_LIKELY(row < whole)) return Whole::recall(h, column, row, run);
      return row < h.key_width ? Part::recall(h, column, row, run) : run;
    });
    const VF u = hn::Mul(splat(h.beta), hn::Sub(hn::Load(df, h.values + column), recalled));
    hn::Store(u, df, h.values + column);
    const VF y = dot_squares(h.key_width, [&](int64_t row, VF run) HWY_ATTR {
      if (HWY_LIKELY(row < whole)) return Whole::update(h, column, row, u, run);
      return row < h.key_width ? Part::update(h, column, row, u, run) : run;
    });
    hn::Store(y, df, h.values + column);
    // The other squares were stored with care.
    if (kType == DType::f32 && HWY_UNLIKELY(any_nan(y, y))) {
      make_canonical(static_cast<float*>(h.to) + column * h.to_stride, h.to_stride, columns, whole);
    }
  }
}

/// Whether both states are dense along this axis.
bool is_inner_axis(const Args& args, int axis) {
  return args.initial_state.strides[axis] == 1 && args.final_state.strides[axis] == 1;
}

}  // namespace

bool can_step(const Args& args) {
  const Tensor& in = args.initial_state;
  if (!in.present() || !args.final_state.present() || in.dtype != args.final_state.dtype)
    return false;
  return is_inner_axis(args, 3) ? holds_working_state(in) && args.v.width() % pair_lanes() == 0
                                : is_inner_axis(args, 2);
}

void step_heads(const Args& args, const DeltaSpace& space, const Leg& token, int64_t head,
                int64_t count) {
  const auto heads_of = [&](const Tensor& x, int64_t first) {
    return grid_at(x, offset_of(x, token.batch, token.begin, first), x.strides[2], x.step());
  };
  const int64_t group_size = args.v.shape[2] / args.k.shape[2];
  const int64_t first_group = head / group_size;
  const int64_t groups = (head + count - 1) / group_size - first_group + 1;
  prepare_keys(args, space, heads_of(args.q, first_group), heads_of(args.k, first_group), groups);
  const bool by_key = args.gk.present();
  prepare_decays(args, space, heads_of(by_key ? args.gk : args.g, head), count);
  load_floats(heads_of(args.beta, head).row(0), space.beta, count);
  load_rows(heads_of(args.v, head), space.values, space.value_pitch, count, args.v.width());

  const bool key_major = is_inner_axis(args, 3);
  auto* step = by_key ? step_key_major<true> : step_key_major<false>;
  if (!key_major) {
    step = with_dtype(args.final_state.dtype, [&]<DType kType>() HWY_ATTR {
      return by_key ? step_value_major<true, kType> : step_value_major<false, kType>;
    });
  }
  const Tensor& in = args.initial_state;
  const Tensor& out = args.final_state;
  for (int64_t i = 0; i < count; ++i) {
    const int64_t keys = ((head + i) / group_size - first_group) * space.key_pitch;
    step({.from = run_at(in, offset_of(in, token.from, head + i), 1).data,
          .from_stride = in.strides[key_major ? 2 : 3],
          .to = run_at(out, offset_of(out, token.to, head + i), 1).data,
          .to_stride = out.strides[key_major ? 2 : 3],
          .key_width = args.k.width(),
          .value_width = args.v.width(),
          .q = space.q + keys,
          .k = space.k + keys,
          .values = space.values + i * space.value_pitch,
          .work = space.states,
          .decay = space.decay + i * (by_key ? space.key_pitch : 1),
          .beta = space.beta[i]});
  }
  store_rows(space.values, space.value_pitch, heads_of(args.y, head), count, args.v.width());
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
