#include "simd/ops/causal_conv1d/tiles.hpp"

#include <cstring>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// So many entries of each channel are transposed in one go, which makes fewer no cheaper.
constexpr int64_t kSquareSide = 8;

void clear_rows(const Grid& dense, int64_t rows) {
  if (rows > 0)
    std::memset(dense.data, 0, static_cast<size_t>(rows * dense.row_step * size_of(dense.dtype)));
}

}  // namespace

Tiles::Tiles(const ConvProblem& problem, const TileSizes& tile_sizes, std::byte* scratch)
    : TileSpace{tile_sizes, scratch}, p(problem) {
  if (p.seq_idx.present()) fill_zeros(zeros, sizes.channels);
}

void Tiles::load_filter(float* memory, DType order) {
  float* bias = memory + p.taps() * pitch_;
  widen_grid(fetch(parameter_grid(p.weight, first_), p.taps()), order, memory, p.taps(), pitch_);
  if (p.bias.present()) {
    widen_grid(fetch(parameter_grid(p.bias, first_), 1), order, bias, 1, pitch_);
  } else {
    std::fill_n(bias, pitch_, conv_absent_bias(p.order));
  }
  // What stands where the other order has its bias. Adding -0 changes nothing.
  std::fill_n(bias + pitch_, pitch_, p.order == Order::bias_first ? -0.0F : 0.0F);
  use_filter(memory);
}

void Tiles::use_filter(const float* memory) {
  const float* bias = memory + p.taps() * pitch_;
  const bool first = p.order == Order::bias_first;
  filter = {memory, pitch_, p.taps(), first ? bias : bias + pitch_, first ? bias + pitch_ : bias};
  tiny_filter =
      first && has_tiny(dense(const_cast<float*>(memory), DType::f32), p.taps() + 1, pitch_);
}

void Tiles::clear(float* tile, int64_t rows) const { fill_zeros(tile, rows * pitch_); }

Grid Tiles::fetch(const Grid& from, int64_t rows) const {
  if (is_direct(from)) return from;
  const Grid copied = dense(raw, from.dtype);
  if (count_ < pitch_) clear_rows(copied, rows);
  copy_grid(from, copied, rows, count_);
  return copied;
}

void Tiles::put(const Grid& from, const Grid& to, int64_t rows, bool stream) const {
  if (stream && to.step != 1 && to.row_step == 1 && !is_aligned(to.transposed())) {
    const Grid turned{raw, to.dtype, 1, rows};
    copy_grid(from, turned, rows, count_);
    copy_grid(turned.transposed(), to.transposed(), count_, rows, stream);
  } else {
    copy_grid(from, to, rows, count_, stream);
  }
}

void Tiles::store(const float* tile, const Grid& to, int64_t rows, bool stream) const {
  if (is_direct(to) && (!stream || is_aligned(to))) {
    narrow_grid(tile, p.x.dtype, to, rows, pitch_, stream);
    return;
  }
  narrow_grid(tile, p.x.dtype, dense(staged, to.dtype), rows, pitch_);
  put(dense(staged, to.dtype), to, rows, stream);
}

void Tiles::clear_padding(const Tensor& tensor, const ConvSequence& sequence, int64_t begin,
                          int64_t end) const {
  for (int64_t token = begin; token < end; ++token) {
    if (!p.ids().is_padding(sequence, token)) continue;
    clear(raw, 1);
    copy_grid(dense(raw, tensor.dtype), tokens(tensor, sequence, token), 1, count_);
  }
}

void Tiles::load_history(const ConvSequence& sequence, int64_t age, int64_t rows,
                         float* tile) const {
  if (!p.has_history(sequence)) return clear(tile, rows);
  const int64_t length = p.initial_state.width();
  const Grid state = state_grid(p.initial_state, sequence.slot, 0, first_);
  const int64_t oldest = p.state_position(sequence, age);
  const int64_t before_wrap = std::min(rows, length - oldest);
  const auto widen = [&](const Grid& from, int64_t count, float* to)
                         HWY_ATTR { widen_grid(from, p.x.dtype, to, count, pitch_); };
  if (length <= kSquareSide) {
    const Grid whole = fetch(state, length);
    widen(whole.at(oldest), before_wrap, tile);
    return widen(whole, rows - before_wrap, tile + before_wrap * pitch_);
  }
  const auto load_entries = [&](int64_t position, int64_t count, float* to) HWY_ATTR {
    const int64_t fetched = std::max(count, kSquareSide);
    const int64_t start = std::min(position, length - fetched);
    widen(fetch(state.at(start), fetched).at(position - start), count, to);
  };
  load_entries(oldest, before_wrap, tile);
  if (before_wrap < rows) load_entries(0, rows - before_wrap, tile + before_wrap * pitch_);
}

void Tiles::load_inputs(const ConvSequence& sequence, int64_t begin, int64_t end,
                        float* tile) const {
  const int64_t inside = std::clamp(sequence.begin, begin, end);
  if (begin < inside) load_history(sequence, sequence.begin - begin, inside - begin, tile);
  if (inside < end)
    load(tokens(p.x, sequence, inside), end - inside, tile + (inside - begin) * pitch_);
}

bool Tiles::is_unmasked(const ConvSequence& sequence, int64_t begin, int64_t end) const {
  if (!p.seq_idx.present()) return true;
  begin = std::max(begin, sequence.begin);
  end = std::min(end, sequence.end);
  for (int64_t token = begin + 1; token < end; ++token) {
    if (!p.ids().same_id(sequence.row, begin, token)) return false;
  }
  return !p.ids().is_padding(sequence, begin);
}

const float* Tiles::visible(const ConvSequence& sequence, int64_t token, int64_t source,
                            const float* row) const {
  if (!p.seq_idx.present() || source >= sequence.end) return row;
  return p.ids().is_padding(sequence, token) || !p.ids().same_id(sequence.row, token, source)
             ? zeros
             : row;
}

void Tiles::sum(const Filter& with, const ConvSequence& sequence, int64_t begin, int64_t end,
                const float* tile, int64_t lag, bool flush, float* sums) const {
  const auto by_group = [&](int64_t from, int64_t to) HWY_ATTR {
    if (flush || !with.is_short() || !is_unmasked(sequence, from - lag, to - lag + with.taps - 1))
      return false;
    const int64_t skipped = (from - begin) * pitch_;
    sum_rows(with, dense(const_cast<float*>(tile) + skipped, DType::f32), sums + skipped, to - from,
             pitch_, lookahead);
    return true;
  };
  if (by_group(begin, end)) return;
  for (int64_t group = begin; group < end; group += kRowGroup) {
    const int64_t group_end = std::min(group + kRowGroup, end);
    if (by_group(group, group_end)) continue;
    for (int64_t token = group; token < group_end; ++token) {
      for (int64_t tap = 0; tap < with.taps; ++tap) {
        inputs[tap] =
            visible(sequence, token, token - lag + tap, tile + (token - begin + tap) * pitch_);
      }
      sum_taps(with, inputs, flush, sums + (token - begin) * pitch_, pitch_);
    }
  }
}

bool Tiles::sum_inputs(const ConvSequence& sequence, int64_t begin, int64_t end,
                       float* tile) const {
  const int64_t lag = filter.taps - 1;
  const bool flush = p.order == Order::bias_first &&
                     (tiny_filter || has_tiny(dense(tile, DType::f32), end - begin + lag, pitch_));
  sum(filter, sequence, begin, end, tile, lag, flush, z);
  return flush;
}

void Tiles::write_ring(const ConvSequence& sequence) const {
  const int64_t length = p.final_state.width();
  for (int64_t token = std::max(sequence.begin, sequence.end - length); token < sequence.end;) {
    const int64_t position = (sequence.ring + token - sequence.begin) % length;
    const int64_t rows = std::min(sequence.end - token, length - position);
    copy_grid(tokens(p.x, sequence, token),
              state_grid(p.final_state, sequence.slot, position, first_), rows, count_);
    token += rows;
  }
}

bool Tiles::try_shift(const ConvSequence& sequence) const {
  const Tensor& state = p.final_state;
  const int64_t length = state.width();
  const int64_t added = sequence.length();
  if (length <= kMaxInterleaved || added >= length || state.data != p.initial_state.data ||
      state.step() != 1 || state.strides[1] != length || !p.has_history(sequence) ||
      p.seq_idx.present() || p.num_accepted.present()) {
    return false;
  }
  // What moves into a channel's last entries from the next channel is then overwritten.
  const Grid entries = state_grid(state, sequence.slot, 0, first_);
  copy({entries.at(added).data, state.dtype}, {entries.data, state.dtype}, count_ * length - added);
  copy_grid(tokens(p.x, sequence, sequence.begin), entries.at(length - added), added, count_);
  return true;
}

void Tiles::write_state(const ConvSequence& whole) const {
  if (whole.slot < 0) return;
  if (p.cache_seqlens.present()) return write_ring(whole);
  if (try_shift(whole)) return;
  const ConvSequence sequence = p.ids().trimmed(whole);
  const int64_t length = sequence.kept;
  const int64_t older = length - sequence.length();  // The entries that come from the old state.
  if (older <= 0 && !p.seq_idx.present()) {
    return copy_grid(tokens(p.x, sequence, sequence.end - length),
                     state_grid(p.final_state, sequence.slot, 0, first_), length, count_);
  }
  const int64_t shift = older > 0 ? p.state_position(sequence, older) : 0;
  const int64_t piece = kTileArea / pitch_;
  // Oldest first and through a buffer, so that a state can be shifted in place.
  for (int64_t position = 0; position < length; position += piece) {
    const int64_t rows = std::min(piece, length - position);
    const int64_t kept = std::clamp<int64_t>(older - position, 0, rows);
    const int64_t dropped =
        kept > 0 && p.final_state.width() <= kMaxInterleaved ? shift : 0;  // Read too.
    const Grid entries = dense(raw, p.final_state.dtype).at(dropped);
    if (!p.has_history(sequence)) {
      clear_rows(entries, kept);
    } else if (kept > 0) {
      copy_grid(state_grid(p.initial_state, sequence.slot, position + shift - dropped, first_),
                entries.at(-dropped), dropped + kept, count_);
    }
    if (kept < rows) {
      copy_grid(tokens(p.x, sequence, sequence.end - length + position + kept), entries.at(kept),
                rows - kept, count_);
    }
    for (int64_t row = 0; p.seq_idx.present() && row < rows; ++row) {
      const int64_t token = sequence.end - length + position + row;
      if (!p.ids().keeps(sequence, token)) clear_rows(entries.at(row), 1);
    }
    copy_grid(entries, state_grid(p.final_state, sequence.slot, position, first_), rows, count_);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
