#include "simd/ops/selective_scan/parts.hpp"

#include <algorithm>

#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using namespace selective;

/// A state without elements leaves nothing to vectorise.
bool is_degenerate(const Args& args) { return args.B.width() == 0 || args.x.width() == 0; }

class ShareScan {
 public:
  ShareScan(const Args& args, const Share& share, std::byte* scratch)
      : a_(args),
        share_(share),
        leg_(share.leg),
        space_{args, scratch},
        head_sheets_(ceil_div(args.x.width(), pair_lanes())),
        group_size_(args.x.shape[2] / args.B.shape[2]) {}

  void run() {
    for (int64_t sheet = share_.begin; sheet < share_.end;) {
      const Strip strip = strip_at(sheet);
      sheet += strip.pitch() / pair_lanes();
      load_channels(a_.D, strip, space_.skip);
      if (!space_.by_head) load_channels(a_.dt_bias, strip, space_.bias);
      if (can_step(a_, leg_)) {
        prepare(strip, leg_);
        step_strip(space_, leg_, strip);
        finish(strip, leg_);
      } else {
        scan_strip(strip, sheet);
      }
    }
  }

 private:
  Strip strip_at(int64_t sheet) const {
    const int64_t column = sheet % head_sheets_ * pair_lanes();
    return {sheet / head_sheets_, column,
            std::min({space_.strip, a_.x.width() - column, (share_.end - sheet) * pair_lanes()})};
  }
  Sequence chunk_at(int64_t token) const {
    return {leg_.batch, token, std::min(leg_.end, token + kChunk)};
  }
  Grid steps_of(const Strip& strip, const Sequence& tokens) const {
    const Grid rows = token_rows(a_.dt, tokens, strip.head);
    return Grid{rows.data, rows.dtype, rows.row_step, stride_of(a_.dt, 3)}.at(0, strip.column);
  }

  void scan_strip(const Strip& strip, int64_t next_sheet) {
    open_strip(space_, leg_, strip);
    for (int64_t t = leg_.begin; t < leg_.end; t += kChunk) {
      const Sequence tokens = chunk_at(t);
      prepare(strip, tokens);
      Pacer pacer;
      if (tokens.end < leg_.end) {
        look_at(strip, chunk_at(tokens.end), pacer);
      } else if (next_sheet < share_.end) {
        look_at(strip_at(next_sheet), chunk_at(leg_.begin), pacer);
      }
      scan_tokens(space_, strip, tokens.length(), pacer);
      finish(strip, tokens);
    }
    close_strip(space_, leg_, strip);
  }

  void look_at(const Strip& strip, const Sequence& tokens, Pacer& pacer) const {
    for (const Tensor* t : {&a_.x, &a_.z, &a_.y}) {
      if (!t->present()) continue;
      pacer.add(token_rows(*t, tokens, strip.head, strip.column), tokens.length(), strip.width);
    }
    pacer.add(steps_of(strip, tokens), tokens.length(), space_.by_head ? 1 : strip.width);
    for (const Tensor* t : {&a_.B, &a_.C}) {
      pacer.add(token_rows(*t, tokens, strip.head / group_size_), tokens.length(), space_.entries);
    }
  }

  static void load_channels(const Tensor& t, const Strip& strip, float* to) {
    if (!t.present() || stride_of(t, 1) == 0) {
      std::fill_n(to, strip.pitch(), t.present() ? of_channel(t, strip.head, 0) : -0.0F);
    } else {
      load_floats(run_at(t, offset_of(t, strip.head, strip.column), t.step()), to, strip.width);
    }
  }

  /// After the bias.
  void finish_steps(int64_t count) const {
    if (a_.softplus) softplus(math_of(a_), space_.steps, space_.steps, count);
    if (!a_.dt_min && !a_.dt_max) return;
    const VF least = splat(least_step(a_));
    const VF largest = splat(largest_step(a_));
    map(space_.steps, space_.steps, count,
        [&](VF step) HWY_ATTR { return limited(step, least, largest); });
  }

  void prepare_head_steps(const Strip& strip, const Sequence& tokens) const {
    const int64_t count = round_up(tokens.length(), pair_lanes());
    const VF bias = splat(bias_of(a_, strip.head, 0));
    const VF rate = splat(rate_of(a_, strip.head, 0, 0));
    load_floats(steps_of(strip, tokens).transposed().row(0), space_.steps, tokens.length());
    map(space_.steps, space_.steps, count, [&](VF dt) HWY_ATTR { return hn::Add(dt, bias); });
    finish_steps(count);
    map(space_.steps, space_.decays, count, [&](VF step) HWY_ATTR { return hn::Mul(step, rate); });
    exp(math_of(a_), space_.decays, space_.decays, count);
  }

  void prepare_channel_steps(const Strip& strip, const Sequence& tokens) const {
    load_rows(steps_of(strip, tokens), space_.steps, strip.pitch(), tokens.length(), strip.width);
    const float* const bias = space_.bias;
    for (int64_t t = 0; a_.dt_bias.present() && t < tokens.length(); ++t) {
      float* const row = space_.steps + t * strip.pitch();
      for_each_vector(strip.pitch(), [&](int64_t i) HWY_ATTR {
        hn::Store(hn::Add(hn::Load(df, row + i), hn::Load(df, bias + i)), df, row + i);
      });
    }
    finish_steps(tokens.length() * strip.pitch());
  }

  void prepare(const Strip& strip, const Sequence& tokens) {
    const int64_t count = tokens.length();
    const int64_t group = strip.head / group_size_;
    if (group != loaded_group_ || tokens.begin != loaded_token_) {
      load_rows(token_rows(a_.B, tokens, group), space_.b, space_.key_pitch, count, space_.entries);
      load_rows(token_rows(a_.C, tokens, group), space_.c, space_.key_pitch, count, space_.entries);
      loaded_group_ = group, loaded_token_ = tokens.begin;
    }
    const int64_t pitch = strip.pitch();
    const bool by_head = space_.by_head;
    load_rows(token_rows(a_.x, tokens, strip.head, strip.column), space_.x, pitch, count,
              strip.width);
    by_head ? prepare_head_steps(strip, tokens) : prepare_channel_steps(strip, tokens);
    for (int64_t t = 0; t < count; ++t) {
      const float* const steps = space_.steps + (by_head ? t : t * pitch);
      const float* const x = space_.x + t * pitch;
      float* const input = space_.input + t * pitch;
      const VF common = splat(*steps);
      for_each_vector(pitch, [&](int64_t i) HWY_ATTR {
        const VF step = by_head ? common : hn::Load(df, steps + i);
        hn::Store(hn::Mul(step, hn::Load(df, x + i)), df, input + i);
      });
    }
  }

  void finish(const Strip& strip, const Sequence& tokens) const {
    const int64_t pitch = strip.pitch();
    const bool skips = a_.D.present();
    const bool gates = a_.z.present();
    const float* const skip = space_.skip;
    const float* const x = space_.x;
    float* const gate = space_.input;
    float* const y = space_.y;
    if (gates) {
      load_rows(token_rows(a_.z, tokens, strip.head, strip.column), gate, pitch, tokens.length(),
                strip.width);
      silu(math_of(a_), gate, gate, tokens.length() * pitch);
    }
    for (int64_t row = 0; (skips || gates) && row < tokens.length() * pitch; row += pitch) {
      for_each_vector(pitch, [&](int64_t i) HWY_ATTR {
        VF v = hn::Load(df, y + row + i);
        if (skips) v = hn::MulAdd(hn::Load(df, skip + i), hn::Load(df, x + row + i), v);
        hn::Store(gates ? hn::Mul(v, hn::Load(df, gate + row + i)) : v, df, y + row + i);
      });
    }
    store_rows(y, pitch, token_rows(a_.y, tokens, strip.head, strip.column), tokens.length(),
               strip.width);
  }

  const Args& a_;
  const Share& share_;
  const Leg& leg_;
  SelectiveSpace space_;
  int64_t head_sheets_;
  int64_t group_size_;
  // What `b` and `c` hold.
  int64_t loaded_group_ = -1;
  int64_t loaded_token_ = -1;
};

}  // namespace

void run(const Args& args, const Launch& launch) {
  if (is_degenerate(args)) return reference::run(args, launch);
  const int64_t sheets = args.x.shape[2] * ceil_div(args.x.width(), pair_lanes());
  const int64_t cost = args.B.width() * pair_lanes() * (decays_by_head(args) ? 1 : 6);
  const Schedule schedule(launch, Serving::of(args, args.initial_state), args.cu_seqlens, args.x,
                          sheets, cost);
  schedule.run([&](const Share& share, int worker) HWY_ATTR {
    if (share.leg.is_padding()) return clear_share(args.y, share);
    ShareScan(args, share, launch.worker_scratch(worker)).run();
  });
}

Scratch scratch(const Args& args) {
  return is_degenerate(args) ? reference::scratch(args)
                             : Scratch{0, SelectiveSpace{args, nullptr}.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
