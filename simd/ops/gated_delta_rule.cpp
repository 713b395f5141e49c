#include "ops/gated_delta_rule.hpp"

#include <algorithm>

#include "simd/math.hpp"
#include "simd/ops/gated_delta_rule_panel.hpp"

namespace lastbit::detail::simd {
namespace {

using Args = GatedDeltaRuleArgs;

/// Value heads of one group go through a chunk together, sharing its q and k. More than these would
/// push their states out of the second-level cache.
constexpr int64_t kMaxHeadsTogether = 4;

/// A state without elements leaves nothing to vectorise.
bool is_degenerate(const Args& args) {
  return args.k.width() == 0 || args.v.width() == 0 || args.v.shape[2] == 0;
}

struct Workspace {
  Workspace(const Args& args, std::byte* memory)
      : key_pitch(pitch_for(args.k.width())),
        value_pitch(pitch_for(args.v.width())),
        heads_together(std::min(kMaxHeadsTogether, args.v.shape[2] / args.k.shape[2])) {
    Carver carver(memory);
    const int64_t tokens = std::min(kChunk, args.v.shape[1]);
    const int64_t rows = padded(args.k.width());
    q = carver.take(tokens, key_pitch);
    k = carver.take(tokens, key_pitch);
    values = carver.take(tokens, value_pitch);
    decay = carver.take(1, kChunk);
    beta = carver.take(1, kChunk);
    work = carver.take(rows, kPadding);
    incoming = carver.take(rows, kPadding);
    outgoing = carver.take(rows, kPadding);
    // Only a sequence of several chunks keeps a state of its own.
    states =
        carver.take(args.v.shape[1] > kChunk ? heads_together * rows : 0, padded(args.v.width()));
    bytes = carver.bytes();
  }

  int64_t key_pitch;
  int64_t value_pitch;
  int64_t heads_together;
  float* q;
  float* k;
  float* values;
  float* decay;
  float* beta;
  float* work;
  float* incoming;
  float* outgoing;
  float* states;
  uint64_t bytes;
};

}  // namespace
}  // namespace lastbit::detail::simd

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

class ShareScan {
 public:
  ShareScan(const Args& args, const Share& share, float scale, std::byte* scratch)
      : a_(args),
        share_(share),
        scale_(scale),
        space_(args, scratch),
        incoming_(args.initial_state, 2, space_.incoming),
        outgoing_(args.final_state, 2, space_.outgoing),
        slot_(args.state_indices.present() ? get_index(args.state_indices, share.index)
                                           : share.index),
        head_panels_(ceil_div(args.v.width(), block())) {}

  void run() const {
    const int64_t group_size = a_.v.shape[2] / a_.k.shape[2];
    for (int64_t begin = share_.begin; begin < share_.end;) {
      const int64_t head = begin / head_panels_;
      const int64_t group = head / group_size;
      const int64_t last_head = std::min((group + 1) * group_size, head + space_.heads_together);
      const int64_t end = std::min(share_.end, last_head * head_panels_);
      if (!share_.sequence.empty()) {
        scan_group(group, begin, end);
      } else if (slot_ >= 0) {
        for (int64_t panel = begin; panel < end; ++panel) carry_over(index_of(panel));
      }
      begin = end;
    }
  }

 private:
  PanelIndex index_of(int64_t panel) const {
    return {slot_, panel / head_panels_, panel % head_panels_ * block()};
  }

  void carry_over(const PanelIndex& at) const {
    const Panel from = incoming_.read(at);
    const Panel to = outgoing_.target(at);
    for (int64_t row = 0; row < a_.k.width(); row += 4) {
      for (const int64_t column : {int64_t{0}, lanes()}) {
        VF a;
        VF b;
        VF c;
        VF d;
        from.transposed ? load_four<true>(from, row, column, a, b, c, d)
                        : load_four<false>(from, row, column, a, b, c, d);
        to.transposed ? store_four<true>(a, b, c, d, to, row, column)
                      : store_four<false>(a, b, c, d, to, row, column);
      }
    }
    outgoing_.commit(at);
  }

  void prepare(const Tensor& x, const Sequence& tokens, int64_t group, float scale,
               float* rows) const {
    const int64_t filled = round_up(x.width(), block());
    const int64_t width = padded(x.width());
    const bool l2norm = a_.l2norm;
    load_rows(token_rows(x, tokens, group, 0, x.width()), rows, space_.key_pitch);
    for (int64_t t = tokens.begin; t < tokens.end; ++t, rows += space_.key_pitch) {
      fill_zeros(rows + filled, width - filled);
      VF norm = splat(1.0F);
      if (l2norm) {
        const VF squares = dot32_lanes(width, [&](int64_t i, VF sum) HWY_ATTR {
          return hn::MulAdd(hn::Load(df, rows + i), hn::Load(df, rows + i), sum);
        });
        norm = splat(l2_norm(hn::GetLane(fold_lanes(squares))));
      }
      for (int64_t i = 0; i < filled; i += lanes()) {
        const VF element = hn::Load(df, rows + i);
        hn::Store(hn::Mul(l2norm ? hn::Div(element, norm) : element, splat(scale)), df, rows + i);
      }
    }
  }

  void scan_group(int64_t group, int64_t begin, int64_t end) const {
    const Sequence& sequence = share_.sequence;
    for (int64_t t = sequence.begin; t < sequence.end; t += kChunk) {
      const Sequence tokens = {sequence.batch, t, std::min(sequence.end, t + kChunk)};
      if (slot_ >= 0) {
        prepare(a_.q, tokens, group, scale_, space_.q);
        prepare(a_.k, tokens, group, 1.0F, space_.k);
      }
      for (int64_t panel = begin; panel < end;) {
        const PanelIndex at = index_of(panel);
        const int64_t count = std::min(end, (at.head + 1) * head_panels_) - panel;
        const int64_t width = std::min(count * block(), a_.v.width() - at.column);
        if (slot_ >= 0) {
          scan_head(tokens, at, width, panel - begin);
        } else {
          fill_zeros(space_.values, (tokens.end - t) * space_.value_pitch);
        }
        store_rows(space_.values, space_.value_pitch,
                   token_rows(a_.y, tokens, at.head, at.column, width));
        panel += count;
      }
    }
  }

  /// `kept` is the first panel's place among the workspace's states.
  void scan_head(const Sequence& tokens, PanelIndex at, int64_t width, int64_t kept) const {
    const int64_t count = tokens.end - tokens.begin;
    const auto load_per_token = [&](const Tensor& x, float* to) HWY_ATTR {
      load_floats(run_at(x, offset_of(x, tokens.batch, tokens.begin, at.head), x.strides[1]), to,
                  count);
    };
    load_per_token(a_.g, space_.decay);
    load_per_token(a_.beta, space_.beta);
    load_rows(token_rows(a_.v, tokens, at.head, at.column, width), space_.values,
              space_.value_pitch);
    exp(math_of(a_), space_.decay, space_.decay, round_up(count, block()));

    const DeltaChunk chunk = {count,       a_.k.width(),      space_.q,
                              space_.k,    space_.key_pitch,  space_.decay,
                              space_.beta, space_.value_pitch};
    const bool first = tokens.begin == share_.sequence.begin;
    const bool last = tokens.end == share_.sequence.end;
    for (int64_t column = 0; column < width; column += block(), at.column += block(), ++kept) {
      const int64_t offset = first && last ? 0 : kept * padded(chunk.rows) * block();
      const Panel own = {space_.states + offset, block()};
      scan_panel(chunk, first ? incoming_.read(at) : own, last ? outgoing_.target(at) : own,
                 first ? incoming_.upcoming(at) : own.data, space_.values + column, space_.work);
      if (last) outgoing_.commit(at);
    }
  }

  const Args& a_;
  Share share_;
  float scale_;
  Workspace space_;
  StatePanels incoming_;
  StatePanels outgoing_;
  int64_t slot_;
  int64_t head_panels_;
};

}  // namespace

void run(const Args& args, const Launch& launch) {
  if (is_degenerate(args)) return reference::run(args, launch);
  const float scale = scale_of(args);
  const int64_t panels = args.v.shape[2] * ceil_div(args.v.width(), block());
  const Schedule schedule(launch, args.cu_seqlens, args.v, panels, args.k.width() * block());
  schedule.run([&](const Share& share, int worker) HWY_ATTR {
    ShareScan(args, share, scale, launch.worker_scratch(worker)).run();
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();

namespace lastbit::detail::simd {

#if LASTBIT_FIRST_TARGET
Scratch scratch(const Args& args) {
  return is_degenerate(args) ? reference::scratch(args)
                             : Scratch{0, Workspace(args, nullptr).bytes};
}
#endif
LASTBIT_SIMD_DISPATCH(Args);

}  // namespace lastbit::detail::simd
