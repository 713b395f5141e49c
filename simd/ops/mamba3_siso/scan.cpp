#include "simd/ops/mamba3_siso/parts.hpp"

#include <algorithm>

#include "simd/math/functions.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = Mamba3SisoArgs;

/// A state without elements leaves nothing to vectorise.
bool is_degenerate(const Args& args) { return args.K.width() == 0 || args.V.width() == 0; }

/// The parts of a state that all of a head's sheets read.
void write_common_parts(const Mamba3State& out, const MambaSpace& space, int64_t index,
                        int64_t head) {
  const SheetIndex at = {index, head, 0};
  if (out.angle.width() > 0) {
    store_rows(space.theta, 0, part_rows(out.angle, at), 1, out.angle.width());
  }
  store_rows(space.last_k, 0, part_rows(out.k, at), 1, space.rows);
  if (out.gamma.present()) put(*space.last_gamma, out.gamma, index, head);
}

Stretch chunk_at(const Sequence& sequence, int64_t token, int64_t head) {
  return {sequence.batch, token, head, std::min(kChunk, sequence.end - token)};
}

/// `width` columns of one head of one sequence. Between chunks the workspace is a stream state.
class HeadScan {
 public:
  HeadScan(const Args& args, const MambaSpace& space, const Leg& sequence, const SheetIndex& at,
           int64_t width)
      : a_(args), space_(space), sequence_(sequence), at_(at), width_(width) {}

  void begin() const {
    read_state(a_.initial_state);
    if (!sequence_.empty()) load_biases(a_, space_, chunk_at(sequence_, sequence_.begin, at_.head));
  }

  /// `next` is prefetched, unless it is empty.
  void scan_chunk(const Stretch& chunk, const Stretch& next) const {
    const int64_t last = chunk.count - 1;
    prepare_rates(a_, space_, chunk);
    prepare_earlier_token(chunk.token == sequence_.begin);
    for (int64_t t = 0; t < last; t += lanes()) {
      const VF back = hn::Mul(hn::LoadU(df, space_.dt + t + 1), hn::LoadU(df, space_.rest + t + 1));
      hn::Store(hn::Add(back, hn::Load(df, space_.gamma + t)), df, space_.weight + t);
    }
    space_.weight[last] = 1.0F;  // Its own depends on the next chunk.
    prepare_keys(a_, space_, chunk);
    load_rows(chunk.rows(a_.V, at_.column), space_.v, space_.value_pitch, chunk.count, width_);

    Pacer pacer;
    if (next.count > 0) look_at(next, chunk, pacer);
    scan_tokens(a_, space_, chunk.count, width_, pacer);
    write_y(a_, space_, chunk, at_.column, width_);

    std::copy_n(space_.k + last * space_.key_pitch, padded(space_.rows), space_.last_k);
    std::copy_n(space_.v + last * space_.value_pitch, padded(width_), space_.last_v);
    *space_.last_gamma = space_.gamma[last];
  }

  void end() const {
    if (a_.final_state.ssm.present()) write_state(a_.final_state);
  }

 private:
  void read_state(const Mamba3State& in) const {
    const int64_t slot = sequence_.from;
    const auto read = [&](const Tensor& part, int64_t column, int64_t width, float* to) HWY_ATTR {
      if (part.present() && slot >= 0 && width > 0) {
        load_rows(part_rows(part, {slot, at_.head, column}), to, 0, 1, width);
      } else {
        fill_zeros(to, padded(width));
      }
    };
    read(in.angle, 0, a_.Angles.width(), space_.theta);
    read(in.k, 0, space_.rows, space_.last_k);
    read(in.v, at_.column, width_, space_.last_v);
    *space_.last_gamma = in.gamma.present() && slot >= 0 ? get(in.gamma, slot, at_.head) : 0.0F;
    const StateSheets sheets(in.ssm, 3, space_.rows);
    for (int64_t column = 0; column < width_; column += pair_lanes()) {
      sheets.read({slot, at_.head, at_.column + column}, own_sheet(space_, column));
    }
  }

  void write_state(const Mamba3State& out) const {
    if (!out.gamma.present() && (!sequence_.empty() || a_.initial_state.gamma.present())) {
      scale_last_key(0.0F);
      add_term(space_, 1.0F, 1.0F, width_);
    }
    store_rows(space_.last_v, 0, part_rows(out.v, at_), 1, width_);
    const StateSheets sheets(out.ssm, 3, space_.rows);
    for (int64_t column = 0; column < width_; column += pair_lanes()) {
      sheets.write(own_sheet(space_, column), {at_.slot, at_.head, at_.column + column});
    }
  }

  /// Into `earlier_k`.
  void scale_last_key(float back) const {
    const float weight = back + *space_.last_gamma;
    std::copy_n(space_.last_k, padded(space_.rows), space_.earlier_k);
    scale_keys(a_.K.dtype, space_, &weight, 1, space_.earlier_k);
  }

  /// Makes the token before the chunk ready for `scan_tokens`, which wants v in V's dtype.
  void prepare_earlier_token(bool first) const {
    const Mamba3State& in = a_.initial_state;
    if (!first || in.gamma.present()) {
      scale_last_key(space_.dt[0] * space_.rest[0]);
      std::copy_n(space_.last_v, padded(width_), space_.earlier_v);
      if (!first || in.v.dtype == a_.V.dtype) return;
      add_term(space_, 1.0F, 1.0F, width_);
    } else if (in.ssm.present()) {
      std::copy_n(space_.last_k, padded(space_.rows), space_.earlier_k);
      add_term(space_, space_.dt[0], space_.rest[0], width_);
    }
    // The term is in. Adding +0 * -0 changes nothing, not even a zero's sign.
    fill_zeros(space_.earlier_v, padded(width_));
    std::fill_n(space_.earlier_k, padded(space_.rows), -0.0F);
  }

  void look_at(const Stretch& next, const Stretch& current, Pacer& pacer) const {
    const int64_t group_size = a_.V.shape[2] / a_.K.shape[2];
    Stretch keys = next;
    keys.head /= group_size;
    if (next.token != current.token || keys.head != current.head / group_size) {
      for (const Tensor* x : {&a_.Q, &a_.K}) pacer.add(keys.rows(*x), next.count, x->width());
    }
    for (const Tensor* x : {&a_.V, &a_.Z}) {
      if (x->present()) pacer.add(next.rows(*x, at_.column), next.count, width_);
    }
    if (!space_.streams_y) pacer.add(next.rows(a_.y, at_.column), next.count, width_);
    if (a_.Angles.width() > 0) pacer.add(next.rows(a_.Angles), next.count, a_.Angles.width());
    for (const Tensor* x : {&a_.ADT, &a_.DT, &a_.Trap}) {
      const Run rates = next.rates(*x);
      for (const int64_t t : {int64_t{0}, next.count / 2, next.count - 1}) {
        prefetch<Cache::second>((rates + t).data, 0);
      }
    }
  }

  const Args& a_;
  MambaSpace space_;
  Leg sequence_;
  SheetIndex at_;
  int64_t width_;
};

/// `heads` heads from `at` on, taking turns on each chunk.
void scan_heads(const Args& args, const MambaSpace& space, const Leg& sequence,
                const SheetIndex& at, int64_t heads, int64_t width) {
  const auto head = [&](int64_t turn) {
    return HeadScan(args, space.of_head(turn), sequence, {at.slot, at.head + turn, at.column},
                    width);
  };
  for (int64_t turn = 0; turn < heads; ++turn) head(turn).begin();
  for (int64_t t = sequence.begin; t < sequence.end; t += kChunk) {
    for (int64_t turn = 0; turn < heads; ++turn) {
      Stretch next = chunk_at(sequence, t, at.head + turn + 1);
      if (turn + 1 == heads && t + kChunk < sequence.end) {
        next = chunk_at(sequence, t + kChunk, at.head);
      } else if (turn + 1 == heads) {
        next =
            next.head < args.V.shape[2] ? chunk_at(sequence, sequence.begin, next.head) : Stretch{};
      }
      head(turn).scan_chunk(chunk_at(sequence, t, at.head + turn), next);
    }
  }
  for (int64_t turn = 0; turn < heads; ++turn) head(turn).end();
}

void scan_share(const Args& args, const Share& share, const MambaSpace& space) {
  const Leg& sequence = share.leg;
  if (sequence.is_padding()) return clear_share(args.y, share);
  const int64_t length = sequence.length();
  const int64_t head_sheets = ceil_div(args.V.width(), pair_lanes());
  const bool steps = length == 1 && sequence.from >= 0 && can_step(args);
  const int64_t most_heads = steps ? kChunk : (length > kChunk ? space.heads_together : 1);
  const bool keeps_state = args.final_state.ssm.present();
  for (int64_t sheet = share.begin; sheet < share.end;) {
    const SheetIndex at = {sequence.to, sheet / head_sheets, sheet % head_sheets * pair_lanes()};
    const int64_t heads = std::min(most_heads, (share.end - sheet) / head_sheets);
    if (at.column > 0 || heads == 0) {
      const int64_t count = std::min(share.end, (at.head + 1) * head_sheets) - sheet;
      scan_heads(args, space, sequence, at, 1,
                 std::min(count * pair_lanes(), args.V.width() - at.column));
      // Only a worker's last head can lack its last sheets.
      if (keeps_state && at.column == 0) *space.unwritten = {at.slot, at.head};
      sheet += count;
      continue;
    }
    if (steps) {
      step_heads(args, space, {sequence.batch, sequence.begin, at.head, heads, true}, sequence);
    } else {
      scan_heads(args, space, sequence, at, heads, args.V.width());
      for (int64_t turn = 0; keeps_state && turn < heads; ++turn) {
        write_common_parts(args.final_state, space.of_head(turn), at.slot, at.head + turn);
      }
    }
    sheet += heads * head_sheets;
  }
}

}  // namespace

void run(const Args& args, const Launch& launch) {
  if (is_degenerate(args)) return reference::run(args, launch);
  const int64_t sheets = args.V.shape[2] * ceil_div(args.V.width(), pair_lanes());
  const Schedule schedule(launch, Serving::of(args, args.initial_state.ssm), args.cu_seqlens,
                          args.V, sheets, args.K.width() * pair_lanes());
  const auto space_of = [&](int worker) { return MambaSpace{args, launch.worker_scratch(worker)}; };
  const int followed = schedule.workers() - 1;
  const bool streams = can_stream(args.y) && launch.streams(4 * args.y.size());
  const auto scan = [&](const Share& share, int worker) HWY_ATTR {
    MambaSpace space = space_of(worker);
    space.streams_y = streams;
    scan_share(args, share, space);
    if (streams) hwy::FlushStream();
  };
  // A draft starts from the whole state of the one before, so the workers meet after each round.
  for (int64_t round = 0; round < schedule.rounds(); ++round) {
    for (int worker = 0; worker < followed; ++worker) *space_of(worker).unwritten = {0, -1};
    schedule.run(round, round + 1, scan, /*cuts_last=*/true);
    for (int worker = 0; worker < followed; ++worker) {
      const MambaSpace space = space_of(worker);
      const auto [index, head] = *space.unwritten;
      if (head >= 0) write_common_parts(args.final_state, space, index, head);
    }
  }
}

Scratch scratch(const Args& args) {
  return is_degenerate(args) ? reference::scratch(args)
                             : Scratch{0, MambaSpace{args, nullptr}.carver.bytes()};
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
