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
    // Only a sequence of several chunks keeps more than one panel here.
    states = args.v.shape[1] > kChunk ? carver.take(heads_together * rows, padded(args.v.width()))
                                      : carver.take(rows, kPadding);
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
        incoming_(args.initial_state, 2, args.k.width()),
        outgoing_(args.final_state, 2, args.k.width()),
        slot_(args.state_indices.present() ? get_index(args.state_indices, share.index)
                                           : share.index),
        head_panels_(ceil_div(args.v.width(), block())),
        group_size_(args.v.shape[2] / args.k.shape[2]) {}

  void run() const {
    for (int64_t begin = share_.begin; begin < share_.end;) {
      const int64_t end = end_of_group(begin);
      if (!share_.sequence.empty()) {
        scan_group(begin, end);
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

  /// The end of the panels that go through the tokens together with `begin`.
  int64_t end_of_group(int64_t begin) const {
    const int64_t head = begin / head_panels_;
    const int64_t heads = std::min(group_size_ - head % group_size_, space_.heads_together);
    return std::min(share_.end, (head + heads) * head_panels_);
  }

  void look_at(const Sequence& tokens, int64_t begin, int64_t end, Lookahead& lookahead) const {
    const PanelIndex at = index_of(begin);
    for (const Tensor* x : {&a_.q, &a_.k}) {
      lookahead.add(token_rows(*x, tokens, at.head / group_size_, 0, x->width()));
    }
    for (const Tensor* x : {&a_.v, &a_.y}) {
      // Heads that do not adjoin are left to the hardware, but for the first.
      const bool adjoin = x->strides[2] == x->width();
      const int64_t width = (end - begin) * block();
      lookahead.add(token_rows(*x, tokens, at.head, at.column,
                               adjoin ? width : std::min(width, x->width() - at.column)));
    }
    for (const Tensor* x : {&a_.g, &a_.beta}) {
      lookahead.add({per_token(*x, tokens, at.head), x->strides[1], tokens.end - tokens.begin, 1});
    }
  }

  static Run per_token(const Tensor& x, const Sequence& tokens, int64_t head) {
    return run_at(x, offset_of(x, tokens.batch, tokens.begin, head), x.strides[1]);
  }

  /// The distance in bytes to the state that is worth a prefetch. A transposed panel is one piece
  /// of memory, and the next follows it. The others each take a part of the next head.
  int64_t upcoming(const PanelIndex& at, const Panel& from) const {
    if (from.transposed) return 4 * block() * from.stride;
    return 4 * (a_.initial_state.strides[1] + at.column * (a_.k.width() - 1));
  }

  void carry_over(const PanelIndex& at) const {
    incoming_.read(at, space_.states);
    outgoing_.write(space_.states, at);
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

  void scan_group(int64_t begin, int64_t end) const {
    const int64_t group = begin / head_panels_ / group_size_;
    const Sequence& sequence = share_.sequence;
    for (int64_t t = sequence.begin; t < sequence.end; t += kChunk) {
      const Sequence tokens = {sequence.batch, t, std::min(sequence.end, t + kChunk)};
      if (slot_ >= 0) {
        prepare(a_.q, tokens, group, scale_, space_.q);
        prepare(a_.k, tokens, group, 1.0F, space_.k);
      }
      Lookahead lookahead;
      if (tokens.end < sequence.end) {
        look_at({sequence.batch, tokens.end, std::min(sequence.end, tokens.end + kChunk)}, begin,
                end, lookahead);
      } else if (end < share_.end && tokens.end - t > 1) {
        look_at({sequence.batch, sequence.begin, std::min(sequence.end, sequence.begin + kChunk)},
                end, end_of_group(end), lookahead);
      }
      lookahead.spread_over((end - begin) * (tokens.end - t - 1));
      for (int64_t panel = begin; panel < end;) {
        const PanelIndex at = index_of(panel);
        const int64_t count = std::min(end, (at.head + 1) * head_panels_) - panel;
        const int64_t width = std::min(count * block(), a_.v.width() - at.column);
        if (slot_ >= 0) {
          scan_head(tokens, at, width, panel - begin, lookahead);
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
  void scan_head(const Sequence& tokens, PanelIndex at, int64_t width, int64_t kept,
                 Lookahead& lookahead) const {
    const int64_t count = tokens.end - tokens.begin;
    load_floats(per_token(a_.g, tokens, at.head), space_.decay, count);
    load_floats(per_token(a_.beta, tokens, at.head), space_.beta, count);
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
      PanelRoute route = {own, own, own.data, 0};
      if (first && incoming_.has_view(at)) {
        route.from = incoming_.view(at);
        route.upcoming = upcoming(at, route.from);
      } else if (first) {
        incoming_.read(at, own.data);
      }
      if (last && outgoing_.has_view(at)) route.to = outgoing_.view(at);
      scan_panel(chunk, route, space_.values + column, lookahead);
      if (last && !outgoing_.has_view(at)) outgoing_.write(own.data, at);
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
  int64_t group_size_;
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
