#include "simd/ops/gated_delta_rule/parts.hpp"

#include <algorithm>

#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = GatedDeltaRuleArgs;

/// A state without elements leaves nothing to vectorise.
bool is_degenerate(const Args& args) {
  return args.k.width() == 0 || args.v.width() == 0 || args.v.shape[2] == 0;
}

class ShareScan {
 public:
  ShareScan(const Args& args, const Share& share, std::byte* scratch)
      : a_(args),
        share_(share),
        space_{args, scratch},
        incoming_(args.initial_state, 2, args.k.width()),
        outgoing_(args.final_state, 2, args.k.width()),
        log_decay_(args.gk.present() ? args.gk : args.g),
        head_sheets_(ceil_div(args.v.width(), pair_lanes())),
        group_size_(args.v.shape[2] / args.k.shape[2]) {}

  void run() const {
    const int64_t length = share_.leg.length();
    const bool steps = length == 1 && share_.leg.from >= 0 && can_step(a_);
    for (int64_t begin = share_.begin; begin < share_.end;) {
      const int64_t heads = std::min(kChunk, (share_.end - begin) / head_sheets_);
      if (steps && begin % head_sheets_ == 0 && heads > 0) {
        step_heads(a_, space_, share_.leg, begin / head_sheets_, heads);
        begin += heads * head_sheets_;
        continue;
      }
      const int64_t end = steps ? end_of_heads(begin, 1) : end_of_turns(begin);
      if (length > 0) {
        scan_sheets(begin, end);
      } else {
        for (int64_t sheet = begin; sheet < end; ++sheet) carry_over(index_of(sheet));
      }
      begin = end;
    }
  }

 private:
  SheetIndex index_of(int64_t sheet) const {
    return {share_.leg.to, sheet / head_sheets_, sheet % head_sheets_ * pair_lanes()};
  }

  /// The end of `heads` heads, the first being that of the sheet `begin`.
  int64_t end_of_heads(int64_t begin, int64_t heads) const {
    return std::min(share_.end, (begin / head_sheets_ + heads) * head_sheets_);
  }
  /// A single chunk keeps no state, so any number of heads can take turns on it.
  int64_t end_of_turns(int64_t begin) const {
    const bool one_chunk = share_.leg.length() <= kChunk;
    return one_chunk ? share_.end : end_of_heads(begin, space_.heads_together);
  }
  /// The end of the sheets that share their q and k with `begin`.
  int64_t end_of_group(int64_t begin, int64_t end) const {
    return std::min(end, end_of_heads(begin, group_size_ - begin / head_sheets_ % group_size_));
  }
  Sequence chunk_at(int64_t token) const {
    return {share_.leg.batch, token, std::min(share_.leg.end, token + kChunk)};
  }

  void look_at(const Sequence& tokens, int64_t sheet, Pacer& pacer) const {
    const SheetIndex at = index_of(sheet);
    for (const Tensor* x : {&a_.q, &a_.k}) {
      pacer.add(token_rows(*x, tokens, at.head / group_size_), tokens.length(), x->width());
    }
    for (const Tensor* x : {&log_decay_, &a_.beta}) {
      pacer.add(per_token(*x, tokens, at.head), tokens.length(), x->rank == 4 ? x->width() : 1);
    }
  }

  static Grid per_token(const Tensor& x, const Sequence& tokens, int64_t head) {
    return grid_at(x, offset_of(x, tokens.batch, tokens.begin, head), x.strides[1], x.step());
  }

  void carry_over(const SheetIndex& at) const {
    incoming_.read(at.in(share_.leg.from), space_.states);
    outgoing_.write(space_.states, at);
  }

  void scan_sheets(int64_t begin, int64_t end) const {
    for (int64_t t = share_.leg.begin; t < share_.leg.end; t += kChunk) {
      const Sequence tokens = chunk_at(t);
      for (int64_t sheet = begin; sheet < end;) {
        const int64_t next = end_of_group(sheet, end);
        Pacer pacer;
        if (next < end) {
          look_at(tokens, next, pacer);
        } else if (tokens.end < share_.leg.end) {
          look_at(chunk_at(tokens.end), begin, pacer);
        }
        pacer.spread_over((next - sheet) * (tokens.end - t - 1));
        scan_group(tokens, sheet, next, sheet - begin, pacer);
        sheet = next;
      }
    }
  }

  /// `kept` is the first sheet's place among the workspace's states, here and below.
  void scan_group(const Sequence& tokens, int64_t begin, int64_t end, int64_t kept,
                  Pacer& pacer) const {
    const int64_t group = begin / head_sheets_ / group_size_;
    prepare_keys(a_, space_, token_rows(a_.q, tokens, group), token_rows(a_.k, tokens, group),
                 tokens.length());
    for (int64_t sheet = begin; sheet < end;) {
      const SheetIndex at = index_of(sheet);
      const int64_t count = end_of_heads(sheet, 1) - sheet;
      const int64_t width = std::min(count * pair_lanes(), a_.v.width() - at.column);
      scan_head(tokens, at, width, kept + sheet - begin, pacer);
      sheet += count;
    }
  }

  void scan_head(const Sequence& tokens, SheetIndex at, int64_t width, int64_t kept,
                 Pacer& pacer) const {
    const int64_t count = tokens.length();
    prepare_decays(a_, space_, per_token(log_decay_, tokens, at.head), count);
    load_floats(per_token(a_.beta, tokens, at.head).transposed().row(0), space_.beta, count);

    const bool first = tokens.begin == share_.leg.begin;
    const bool last = tokens.end == share_.leg.end;
    for (int64_t column = 0; column < width;
         column += pair_lanes(), at.column += pair_lanes(), ++kept) {
      const int64_t columns = std::min(pair_lanes(), width - column);
      const Grid v = token_rows(a_.v, tokens, at.head, at.column);
      const Grid y = token_rows(a_.y, tokens, at.head, at.column);
      DeltaChunk chunk = {count,        a_.k.width(),    space_.q,    space_.k, space_.key_pitch,
                          space_.decay, a_.gk.present(), space_.beta, v,        y};
      const bool staged = columns < pair_lanes() || v.step != 1 || y.step != 1;
      if (staged) {
        load_rows(v, space_.values, pair_lanes(), count, columns);
        chunk.v = chunk.y = {space_.values, DType::f32, pair_lanes()};
      }
      const int64_t offset = first && last ? 0 : kept * padded(chunk.rows) * pair_lanes();
      float* const work = space_.states + offset;
      const Grid own = {work, DType::f32, pair_lanes()};
      SheetRoute route = {own, own, work, 4 * padded(chunk.rows) * pair_lanes()};
      const SheetIndex source = at.in(share_.leg.from);
      if (first && incoming_.has_view(source)) {
        route.from = incoming_.view(source);
        // Each sheet asks for its share of the next head, as it lies in a dense state.
        route.upcoming = 4 * (chunk.rows * a_.v.width() + at.column * (chunk.rows - 1));
      } else if (first) {
        incoming_.read(source, work);
      }
      if (last && outgoing_.has_view(at)) route.to = outgoing_.view(at);
      scan_sheet(chunk, route, pacer);
      if (staged) store_rows(space_.values, pair_lanes(), y, count, columns);
      if (last && !outgoing_.has_view(at)) outgoing_.write(work, at);
    }
  }

  const Args& a_;
  Share share_;
  DeltaSpace space_;
  StateSheets incoming_;
  StateSheets outgoing_;
  const Tensor& log_decay_;
  int64_t head_sheets_;
  int64_t group_size_;
};

void prepare_rows(const Grid& from, int64_t rows, int64_t columns, bool l2norm, float scale,
                  float* to, int64_t pitch) {
  const int64_t filled = round_up(columns, pair_lanes());
  const int64_t width = padded(columns);
  load_rows(from, to, pitch, rows, columns);
  for (int64_t first = 0; first < rows; first += lanes()) {
    const int64_t count = std::min(lanes(), rows - first);
    HWY_ALIGN float norms[kMaxLanes * kMaxLanes];
    for (int64_t i = 0; l2norm && i < count; ++i) {
      float* const row = to + (first + i) * pitch;
      fill_zeros(row + filled, width - filled);
      const auto square = [&](int64_t n, VF sum) HWY_ATTR {
        return hn::MulAdd(hn::Load(df, row + n), hn::Load(df, row + n), sum);
      };
      hn::Store(dot32_lanes(width, square), df, norms + i * lanes());
    }
    if (l2norm) {
      fill_zeros(norms + count * lanes(), (lanes() - count) * lanes());
      hn::Store(hn::Sqrt(hn::Add(fold_each(norms), splat(kNormEpsilon))), df, norms);
    }
    for (int64_t i = 0; i < count; ++i) {
      float* const row = to + (first + i) * pitch;
      const VF norm = splat(l2norm ? norms[i] : 1.0F);
      for (int64_t n = 0; n < filled; n += lanes()) {
        const VF element = hn::Load(df, row + n);
        hn::Store(hn::Mul(l2norm ? hn::Div(element, norm) : element, splat(scale)), df, row + n);
      }
    }
  }
}

}  // namespace

void prepare_keys(const Args& args, const DeltaSpace& space, const Grid& q, const Grid& k,
                  int64_t rows) {
  prepare_rows(q, rows, args.q.width(), args.l2norm, scale_of(args), space.q, space.key_pitch);
  prepare_rows(k, rows, args.k.width(), args.l2norm, 1.0F, space.k, space.key_pitch);
}

void prepare_decays(const Args& args, const DeltaSpace& space, const Grid& logarithms,
                    int64_t rows) {
  if (!args.gk.present()) {
    load_floats(logarithms.transposed().row(0), space.decay, rows);
    return exp(math_of(args), space.decay, space.decay, round_up(rows, pair_lanes()));
  }
  load_rows(logarithms, space.decay, space.key_pitch, rows, args.k.width());
  for (int64_t row = 0; row < rows; ++row) {
    float* const decay = space.decay + row * space.key_pitch;
    exp(math_of(args), decay, decay, round_up(args.k.width(), pair_lanes()));
  }
}

void run(const Args& args, const Launch& launch) {
  if (is_degenerate(args)) return reference::run(args, launch);
  const int64_t sheets = args.v.shape[2] * ceil_div(args.v.width(), pair_lanes());
  const Schedule schedule(launch, Serving::of(args, args.initial_state), args.cu_seqlens, args.v,
                          sheets, args.k.width() * pair_lanes());
  schedule.run([&](const Share& share, int worker) HWY_ATTR {
    if (share.leg.is_padding()) return clear_share(args.y, share);
    ShareScan(args, share, launch.worker_scratch(worker)).run();
  });
}

Scratch scratch(const Args& args) {
  return is_degenerate(args) ? reference::scratch(args)
                             : Scratch{0, DeltaSpace{args, nullptr}.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
