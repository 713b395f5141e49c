#include "simd/ops/mamba3_siso.hpp"

#include <algorithm>

#include "simd/math.hpp"

namespace lastbit::detail::simd {
namespace {

using Args = Mamba3SisoArgs;

/// A state without elements leaves nothing to vectorise.
bool is_degenerate(const Args& args) { return args.K.width() == 0 || args.V.width() == 0; }

}  // namespace
}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// A head's row of an angle, k or v state.
Rows part_row(const Tensor& part, int64_t index, int64_t head, int64_t column, int64_t width) {
  return {run_at(part, offset_of(part, index, head, column), part.step()), 0, 1, width};
}

/// The parts of a state that all of a head's panels read.
void write_common_parts(const Mamba3State& out, const MambaSpace& space, int64_t index,
                        int64_t head) {
  if (out.angle.width() > 0) {
    store_rows(space.theta, 0, part_row(out.angle, index, head, 0, out.angle.width()));
  }
  store_rows(space.k, 0, part_row(out.k, index, head, 0, space.rows));
  if (out.gamma.present()) put(space.gamma[0], out.gamma, index, head);
}

/// `width` columns of one head of one sequence.
class HeadScan {
 public:
  HeadScan(const Args& args, const MambaSpace& space, const Sequence& sequence,
           const PanelIndex& at, int64_t width)
      : a_(args),
        space_(space),
        sequence_(sequence),
        at_(at),
        width_(width),
        incoming_(args.initial_state.ssm, 3, space.incoming),
        outgoing_(args.final_state.ssm, 3, space.outgoing) {}

  void run() const {
    const int64_t length = sequence_.end - sequence_.begin;
    const bool stream = a_.initial_state.gamma.present();
    read_small_parts();
    if (length > 0) load_biases(a_, space_, at_.head);
    for (int64_t t = sequence_.begin; t < sequence_.end; t += kChunk) {
      const Sequence tokens = {sequence_.batch, t, std::min(sequence_.end, t + kChunk)};
      const int64_t count = tokens.end - t;
      const bool first = t == sequence_.begin;
      load_rows(token_rows(a_.V, tokens, at_.head, at_.column, width_),
                space_.v + space_.value_pitch, space_.value_pitch);
      prepare_tokens(a_, space_, tokens, at_.head, stream || !first);
      if (first) {
        const Crossing crossing = length == 1 ? closing(first_token(), 1) : first_token();
        cross_panels(crossing, true, length == 1);
      }
      scan_tokens(a_, space_, first ? 1 : 0, count, width_);
      write_y(tokens);
      keep_last_token(count);
    }
    if (!a_.final_state.ssm.present()) return;
    if (length != 1) {
      cross_panels(length > 0 || stream ? closing({}, 0) : Crossing{}, length == 0, true);
    }
    store_rows(space_.v, 0, part_row(a_.final_state.v, at_.slot, at_.head, at_.column, width_));
  }

 private:
  void read_small_parts() const {
    const Mamba3State& in = a_.initial_state;
    const auto read = [&](const Tensor& part, int64_t column, int64_t width, float* to) HWY_ATTR {
      if (part.present() && width > 0) {
        load_rows(part_row(part, at_.slot, at_.head, column, width), to, 0);
      } else {
        fill_zeros(to, padded(width));
      }
    };
    read(in.angle, 0, a_.Angles.width(), space_.theta);
    read(in.k, 0, space_.rows, space_.k);
    read(in.v, at_.column, width_, space_.v);
    space_.gamma[0] = in.gamma.present() ? get(in.gamma, at_.slot, at_.head) : 0.0F;
    for (int64_t n = 0; n < space_.rows; n += lanes()) {
      hn::Store(tame_nan(hn::Load(df, space_.k + n)), df, space_.k + n);
    }
  }

  Crossing first_token() const {
    const Mamba3State& in = a_.initial_state;
    return {.opening_k = in.ssm.present() ? space_.k : nullptr,
            .opening_v = space_.v,
            .four_part = in.ssm.present() && !in.gamma.present(),
            .dt = space_.dt[0],
            .rest = 1.0F - space_.lambda[0],
            .q = space_.q,
            .decay = space_.decay[0]};
  }

  /// A four-part state takes in the term of the last token, which is the buffers' entry `last`.
  Crossing closing(Crossing crossing, int64_t last) const {
    if (!a_.final_state.ssm.present() || a_.final_state.gamma.present()) return crossing;
    const float weight = 0.0F + space_.gamma[last];
    scale_keys(a_.K.dtype, space_, space_.k + last * space_.key_pitch, &weight, 1,
               space_.spare_row);
    crossing.closing_k = space_.spare_row;
    crossing.closing_v = space_.v + last * space_.value_pitch;
    return crossing;
  }

  /// From the caller's state if `enters` and to it if `leaves`; the other end is the workspace.
  void cross_panels(const Crossing& crossing, bool enters, bool leaves) const {
    for (int64_t column = 0; column < width_; column += block()) {
      const PanelIndex at = {at_.slot, at_.head, at_.column + column};
      cross(space_, crossing, column, enters ? incoming_.read(at) : own_panel(space_, column),
            leaves ? outgoing_.target(at) : own_panel(space_, column),
            (enters ? incoming_ : outgoing_).upcoming(at));
      if (leaves) outgoing_.commit(at);
    }
  }

  void write_y(const Sequence& tokens) const {
    const int64_t count = tokens.end - tokens.begin;
    const int64_t width = round_up(width_, block());
    const bool gated = a_.Z.present();
    if (gated) {
      load_rows(token_rows(a_.Z, tokens, at_.head, at_.column, width_), space_.gate, width);
      silu(math_of(a_), space_.gate, space_.gate, count * width);
    }
    for (int64_t t = 0; t < count; ++t) {
      float* const y = space_.y + t * space_.value_pitch;
      const float* v = space_.v + (t + 1) * space_.value_pitch;
      const float* gate = space_.gate + t * width;
      const VF direct = splat(space_.direct[t]);
      for (int64_t p = 0; p < width; p += lanes()) {
        const VF sum = hn::Add(hn::Load(df, y + p), hn::Mul(direct, hn::Load(df, v + p)));
        hn::Store(gated ? hn::Mul(sum, hn::Load(df, gate + p)) : sum, df, y + p);
      }
    }
    store_rows(space_.y, space_.value_pitch,
               token_rows(a_.y, tokens, at_.head, at_.column, width_));
  }

  void keep_last_token(int64_t count) const {
    std::copy_n(space_.k + count * space_.key_pitch, padded(space_.rows), space_.k);
    std::copy_n(space_.v + count * space_.value_pitch, round_up(width_, block()), space_.v);
    space_.gamma[0] = space_.gamma[count];
  }

  const Args& a_;
  const MambaSpace& space_;
  Sequence sequence_;
  PanelIndex at_;
  int64_t width_;
  StatePanels incoming_;
  StatePanels outgoing_;
};

void scan_share(const Args& args, const Share& share, const MambaSpace& space) {
  const int64_t head_panels = ceil_div(args.V.width(), block());
  for (int64_t panel = share.begin; panel < share.end;) {
    const int64_t head = panel / head_panels;
    const int64_t column = panel % head_panels * block();
    const int64_t count = std::min(share.end, (head + 1) * head_panels) - panel;
    const int64_t width = std::min(count * block(), args.V.width() - column);
    HeadScan(args, space, share.sequence, {share.index, head, column}, width).run();
    panel += count;
    if (!args.final_state.ssm.present() || column > 0) continue;
    if (count == head_panels) {
      write_common_parts(args.final_state, space, share.index, head);
    } else {
      *space.unwritten = {share.index, head};  // This is the worker's last head.
    }
  }
}

}  // namespace

void run(const Args& args, const Launch& launch) {
  if (is_degenerate(args)) return reference::run(args, launch);
  const int64_t panels = args.V.shape[2] * ceil_div(args.V.width(), block());
  const Schedule schedule(launch, args.cu_seqlens, args.V, panels, args.K.width() * block());
  const auto space_of = [&](int worker) { return MambaSpace(args, launch.worker_scratch(worker)); };
  const int followed = schedule.workers() - 1;
  for (int worker = 0; worker < followed; ++worker) *space_of(worker).unwritten = {0, -1};
  schedule.run([&](const Share& share, int worker)
                   HWY_ATTR { scan_share(args, share, space_of(worker)); });
  for (int worker = 0; worker < followed; ++worker) {
    const MambaSpace space = space_of(worker);
    const auto [index, head] = *space.unwritten;
    if (head >= 0) write_common_parts(args.final_state, space, index, head);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const Args& args) {
  return is_degenerate(args) ? reference::scratch(args)
                             : Scratch{0, MambaSpace(args, nullptr).bytes};
}
#endif
LASTBIT_SIMD_DISPATCH(Args);

}  // namespace lastbit::detail::simd
