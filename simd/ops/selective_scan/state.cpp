// The selective scan's recurrence. With a decay for each head it is three operations an element,
// in registers. With one for each entry the exponentials are most of the work.

#include <algorithm>

#include "simd/math/functions.hpp"
#include "simd/ops/selective_scan/parts.hpp"
#include "simd/scan/tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using namespace selective;

struct DecayAndAdd {
  static HWY_INLINE VF next(VF element, VF input, VF b, VF decay) {
    return hn::MulAdd(element, decay, hn::Mul(input, b));
  }
};

/// From `A` as it is given.
void finish_rates(const Args& a, float* rates, int64_t count) {
  if (!a.log_rates) return;
  exp(math_of(a), rates, rates, count);
  map(rates, rates, count, [](VF rate) HWY_ATTR { return hn::Neg(rate); });
}

/// One token of a sheet whose entries have rates of their own. decay(n, side) gives a vector of
/// them, after begin_run(first, count) for each run of dot16.
template <class BeginRun, class Decay>
HWY_INLINE void advance(const SheetChunk& c, int64_t entries, const BeginRun& begin_run,
                        const Decay& decay) {
  const VF input_a = hn::Load(df, c.v);
  const VF input_b = hn::Load(df, c.v + lanes());
  VF y_a = hn::Zero(df);
  VF y_b = y_a;
  for (int64_t first = 0; first < entries; first += kDotRun) {
    const int64_t end = std::min(entries, first + kDotRun);
    begin_run(first, end - first);
    VF run_a = hn::Zero(df);
    VF run_b = run_a;
    HWY_UNROLL(2)
    for (int64_t n = first; n < end; ++n) {
      float* const s = c.state + n * pair_lanes();
      const VF b = splat(c.k[n]);
      const VF s_a = DecayAndAdd::next(hn::Load(df, s), input_a, b, decay(n, 0));
      const VF s_b = DecayAndAdd::next(hn::Load(df, s + lanes()), input_b, b, decay(n, 1));
      store_pair<DType::f32, true>(s_a, s_b, s);
      run_a = hn::MulAdd(s_a, splat(c.q[n]), run_a);
      run_b = hn::MulAdd(s_b, splat(c.q[n]), run_b);
    }
    y_a = hn::Add(y_a, run_a);
    y_b = hn::Add(y_b, run_b);
  }
  store_pair<DType::f32, true>(y_a, y_b, c.y);
}

/// For any flavour and any values.
HWY_NOINLINE void advance_through_buffer(const SheetChunk& c, Math math, const float* rates,
                                         int64_t entries) {
  HWY_ALIGN float decays[kDotRun * kMaxPairLanes];
  const auto begin_run = [&](int64_t first, int64_t count) HWY_ATTR {
    for_each_vector(count * pair_lanes(), [&](int64_t i) HWY_ATTR {
      const VF step = hn::Load(df, c.decay + i % pair_lanes());
      hn::Store(hn::Mul(step, hn::Load(df, rates + first * pair_lanes() + i)), df, decays + i);
    });
    exp(math, decays, decays, count * pair_lanes());
  };
  advance(c, entries, begin_run, [&](int64_t n, int side) HWY_ATTR {
    return hn::Load(df, decays + n % kDotRun * pair_lanes() + side * lanes());
  });
}

/// The chunk's `decay` has the steps, in rows like those of `v`.
HWY_NOINLINE HWY_FLATTEN void scan_entries(SheetChunk c, Math math, const float* rates,
                                           int64_t entries, Pacer& pacer) {
  // As integers, sizes keep their order and NaNs come last.
  VI largest_a = hn::Zero(di);
  VI largest_b = largest_a;
  for (const float* row = rates; row < rates + entries * pair_lanes(); row += pair_lanes()) {
    largest_a = hn::Max(largest_a, bits_of(hn::Abs(hn::Load(df, row))));
    largest_b = hn::Max(largest_b, bits_of(hn::Abs(hn::Load(df, row + lanes()))));
  }
  const auto is_moderate = [](VF step, VI rate) HWY_ATTR {
    return hn::Le(hn::Abs(hn::Mul(step, as_float(rate))), splat(kExpModerate));
  };
  int64_t countdown = 1;
  for (int64_t t = 0; t < c.tokens; ++t) {
    pacer.step(countdown);
    const VF step_a = hn::Load(df, c.decay);
    const VF step_b = hn::Load(df, c.decay + lanes());
    if (math == Math::portable &&
        hn::AllTrue(df, hn::And(is_moderate(step_a, largest_a), is_moderate(step_b, largest_b)))) {
      advance(
          c, entries, [](int64_t /*first*/, int64_t /*count*/) {},
          [&](int64_t n, int side) HWY_ATTR {
            const VF rate = hn::Load(df, rates + n * pair_lanes() + side * lanes());
            return exp_portable_of_moderate(hn::Mul(side == 0 ? step_a : step_b, rate));
          });
    } else {
      advance_through_buffer(SheetChunk(c), math, rates, entries);
    }
    c.q += c.key_pitch, c.k += c.key_pitch;
    c.v += c.value_pitch, c.y += c.value_pitch, c.decay += c.value_pitch;
  }
}

/// A strip's states, [channels, N], and its token.
struct StripStep {
  const float* from;
  int64_t from_stride;
  float* to;
  int64_t to_stride;
  const float* decays;  // One, or a row for each channel.
  int64_t decay_pitch;
};

/// One token is too little to pay for sheets: only the copy in registers is transposed.
template <bool kByHead>
HWY_FLATTEN void step_in_place(const SelectiveSpace& space, StripStep h, int64_t width) {
  const float* const b = space.b;
  const float* const c = space.c;
  const VF common = splat(*h.decays);
  for (int64_t p = 0; p < width; p += lanes()) {
    const float* const from = h.from + p * h.from_stride;
    float* const to = h.to + p * h.to_stride;
    const float* const input = space.input + p;
    const VF y = dot_squares(space.entries, [&](int64_t n, VF run) HWY_ATTR {
      const VF writes = hn::Load(df, b + n);
      RowWalk reader(from + n, h.from_stride);
      RowWalk writer(to + n, h.to_stride);
      RowWalk decays(h.decays + (kByHead ? 0 : p * h.decay_pitch + n), h.decay_pitch);
      transpose_square(
          [&](int64_t i) HWY_ATTR {
            if (i * lanes() % kLineFloats == 0) {
              prefetch<Cache::second>(from, 4 * lanes() * (h.from_stride + n + i));
            }
            const VF s = DecayAndAdd::next(hn::LoadU(df, reader.next(i)), splat(input[i]), writes,
                                           kByHead ? common : hn::Load(df, decays.next(i)));
            hn::StoreU(s, df, writer.next(i));
            return s;
          },
          [&](int64_t i, VF s) HWY_ATTR { run = hn::MulAdd(s, splat(c[n + i]), run); });
      return run;
    });
    hn::Store(y, df, space.y + p);
    // A NaN in the state shows in y.
    if (HWY_UNLIKELY(any_nan(y, y))) make_canonical(to, h.to_stride, lanes(), space.entries);
  }
}

/// Each entry's decay for the one token, in `rates`. Returns the pitch of their rows.
int64_t prepare_step_decays(const SelectiveSpace& space, const Strip& strip) {
  const Tensor& given = space.a.A;
  const Grid rows =
      grid_at(given, offset_of(given, strip.head), stride_of(given, 1), stride_of(given, 2))
          .at(strip.column);
  const bool is_dense = rows.step == 1 && rows.row_step == space.entries;
  const int64_t pitch = is_dense ? space.entries : round_up(space.entries, pair_lanes());
  const int64_t count = strip.width * pitch;
  is_dense ? load_floats(rows.row(0), space.rates, count)
           : load_rows(rows, space.rates, pitch, strip.width, space.entries);
  finish_rates(space.a, space.rates, count);
  for (int64_t p = 0; p < strip.width; ++p) {
    const VF step = splat(space.steps[p]);
    for (float* rate = space.rates + p * pitch; rate < space.rates + (p + 1) * pitch;
         rate += lanes()) {
      hn::Store(hn::Mul(step, hn::Load(df, rate)), df, rate);
    }
  }
  exp(math_of(space.a), space.rates, space.rates, count);
  return pitch;
}

}  // namespace

void open_strip(const SelectiveSpace& space, const Leg& leg, const Strip& strip) {
  const Args& a = space.a;
  const Tensor all_rates =
      Tensor::strided(a.A.data, a.A.dtype, {1, a.x.shape[2], a.x.width(), space.entries},
                      {0, stride_of(a.A, 0), stride_of(a.A, 1), stride_of(a.A, 2)});
  const StateSheets states(a.initial_state, 3, space.entries);
  const StateSheets rates(all_rates, 3, space.entries);
  for (int64_t column = 0; column < strip.width; column += pair_lanes()) {
    const SheetIndex at = {leg.from, strip.head, strip.column + column};
    states.read(at, space.state + column * padded(space.entries));
    if (space.by_head) continue;
    float* const sheet = space.rates + column * padded(space.entries);
    rates.read(at.in(0), sheet);
    finish_rates(a, sheet, space.entries * pair_lanes());
  }
}

void scan_tokens(const SelectiveSpace& space, const Strip& strip, int64_t count, Pacer& pacer) {
  const int64_t pitch = strip.pitch();
  if (space.by_head) fill_zeros(space.y, count * pitch);
  pacer.spread_over(count * (pitch / pair_lanes()) *
                    (space.by_head ? space.entries / kTileRows : 1));
  for (int64_t column = 0; column < strip.width; column += pair_lanes()) {
    const int64_t sheet = column * padded(space.entries);
    const SheetChunk chunk = {.state = space.state + sheet,
                              .q = space.c,
                              .k = space.b,
                              .v = space.input + column,
                              .decay = space.by_head ? space.decays : space.steps + column,
                              .runs = space.runs,
                              .y = space.y + column,
                              .tokens = count,
                              .key_pitch = space.key_pitch,
                              .value_pitch = pitch};
    space.by_head
        ? scan_tiles<DecayAndAdd>(chunk, space.entries, pacer)
        : scan_entries(chunk, math_of(space.a), space.rates + sheet, space.entries, pacer);
  }
}

void close_strip(const SelectiveSpace& space, const Leg& leg, const Strip& strip) {
  const StateSheets states(space.a.final_state, 3, space.entries);
  for (int64_t column = 0; column < strip.width; column += pair_lanes()) {
    states.write(space.state + column * padded(space.entries),
                 {leg.to, strip.head, strip.column + column});
  }
}

bool can_step(const Args& args, const Leg& leg) {
  const Tensor& in = args.initial_state;
  const Tensor& out = args.final_state;
  return leg.length() == 1 && leg.from >= 0 && holds_working_state(in) &&
         holds_working_state(out) && in.step() == 1 && out.step() == 1 &&
         args.B.width() % kDotRun == 0 && args.x.width() % lanes() == 0;
}

void step_strip(const SelectiveSpace& space, const Leg& leg, const Strip& strip) {
  const Tensor& in = space.a.initial_state;
  const Tensor& out = space.a.final_state;
  const StripStep step = {
      .from = static_cast<float*>(in.data) + offset_of(in, leg.from, strip.head, strip.column),
      .from_stride = in.strides[2],
      .to = static_cast<float*>(out.data) + offset_of(out, leg.to, strip.head, strip.column),
      .to_stride = out.strides[2],
      .decays = space.by_head ? space.decays : space.rates,
      .decay_pitch = space.by_head ? 0 : prepare_step_decays(space, strip)};
  fill_zeros(space.y + strip.width, strip.pitch() - strip.width);
  (space.by_head ? step_in_place<true> : step_in_place<false>)(space, step, strip.width);
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
