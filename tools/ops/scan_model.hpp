#pragma once

// What the models of the scans share.

#include <algorithm>
#include <cmath>
#include <map>
#include <string>
#include <vector>

#include "diagnosis/model.hpp"

namespace lastbit::cases {

struct Numbers {
  /// A small case can have a huge state.
  static constexpr int64_t kMost = 1 << 22;

  explicit Numbers(int64_t size)
      : count(size <= kMost ? size : throw Exhausted{}), values(static_cast<size_t>(size)) {}
  double& operator[](int64_t i) { return values[static_cast<size_t>(i)]; }
  double* from(int64_t i = 0) { return values.data() + i; }

  /// Takes the `index`th run of its own size; an absent tensor leaves it as it is.
  void load(Arithmetic& a, const Array* array, int64_t index) {
    for (int64_t i = 0; array != nullptr && i < count; ++i) {
      (*this)[i] = a.load(*array, index * count + i);
    }
  }
  void yield(const Emit& emit, int64_t index) {
    for (int64_t i = 0; i < count; ++i) emit(index * count + i, (*this)[i]);
  }

  int64_t count;
  std::vector<double> values;
};

/// How often the chunked form of a scan rounds a token's update to 16 bits: as it solves for it,
/// scales it and multiplies it by its key.
inline constexpr int kUpdateRoundings = 4;

/// The decays of a scan, one token after another. Its chunked form takes each as the difference of
/// two running sums of the exponents, so one large exponent costs the later ones their digits.
class Decays {
 public:
  explicit Decays(int64_t count) : sums_(count) {}

  /// That of the `i`th, at a sequence's `token`.
  double next(Arithmetic& a, int64_t token, int64_t i, double exponent) {
    if (token % kLongestChunk == 0) sums_[i] = 0;
    const double reach = Noise::kStep / 2 * sums_[i];
    sums_[i] = std::min(kLargestSum, sums_[i] + std::abs(exponent));
    return a.decay(a.blurred(exponent, reach));
  }

 private:
  static constexpr int64_t kLongestChunk = 256;
  /// A kernel must cope with more, such as an exponent of -inf that resets the state.
  static constexpr double kLargestSum = 4096;

  Numbers sums_;
};

/// The states that one draft leaves to the next, by name.
using Relay = std::map<std::string, std::vector<double>>;

/// One head of one sequence, or of one of its drafts.
struct Head {
  const Subject& subject;
  Arithmetic& a;
  const Emit& emit;
  Packing::Sequence sequence;
  int64_t head;
  int64_t heads;
  int64_t tokens;
  int64_t from = sequence.slot;
  Relay* relay = nullptr;
  bool yields_states = true;

  /// A token's place in a [B, T, heads] tensor, or in one of grouped heads.
  int64_t at(int64_t token) const { return (sequence.row * tokens + token) * heads + head; }
  int64_t grouped(const Array& array, int64_t token) const {
    return at(token) / (heads / array.view.shape[2]);
  }
  bool has_incoming(const char* name) const {
    return subject.find(name) != nullptr && !a.has(Fault::ignored_state);
  }
  /// `state` starts as zeros.
  void read(const char* name, Numbers& state) const {
    if (relay != nullptr && relay->contains(name)) {
      state.values = relay->at(name);
    } else if (!sequence.is_fresh && has_incoming(name)) {
      state.load(a, subject.find(name), from * heads + head);
      for (double& value : state.values) value = in_bf16_if(Fault::bf16_initial_state, value);
    }
  }
  void write(const char* name, std::string_view output, Numbers state) const {
    if (yields_states && subject.output == output) state.yield(emit, sequence.slot * heads + head);
    const Array* const pool = subject.find(name);
    if (relay == nullptr || pool == nullptr) return;
    for (double& value : state.values) value = a.round(pool->dtype(), value);
    (*relay)[name] = state.values;
  }
  double in_bf16_if(Fault fault, double value) const {
    return a.round_if(fault, value, DType::bf16);
  }
  /// A state's entry after any operation on it, after a token's update, and after its output.
  double kept(double state) const {
    const DType dtype = a.main_dtype() == DType::f16 ? DType::f16 : DType::bf16;
    return a.round_if(Fault::accumulate_16bit_state, state, dtype);
  }
  double updated(double state) const { return in_bf16_if(Fault::bf16_state, kept(state)); }
  void carry(Numbers& state) const {
    if (!a.has(Fault::bf16_carried_state)) return;
    for (double& value : state.values) value = in_bf16_if(Fault::bf16_carried_state, value);
  }
};

/// Runs a sequence, or its drafts up to the one that has the slot `wanted`.
inline void run_legs(const Packing& packing, Head head, int64_t wanted, void (*scan)(const Head&)) {
  if (!packing.has_drafts()) return scan(head);
  const Packing::Sequence whole = head.sequence;
  Relay relay;
  head.relay = &relay;
  head.from = packing.slot_of(whole.index, whole.accepted - 1);
  for (int64_t t = whole.begin; t < whole.end; ++t) {
    head.sequence.begin = t;
    head.sequence.end = t + 1;
    head.sequence.slot = packing.slot_of(whole.index, t - whole.begin);
    head.yields_states = head.sequence.slot == wanted;
    scan(head);
    if (head.yields_states) return;
  }
}

/// A unit is a head of a sequence for y, and a head of a slot for a state. `previous` is the input
/// that a state output continues, if there is one.
inline Model scan_model(const Subject& subject, const Array& v, Math math, const Array* previous,
                        void (*scan)(const Head&)) {
  const Packing packing(subject, v);
  const int64_t tokens = v.view.shape[1];
  const int64_t heads = v.view.shape[2];
  const int64_t width = v.view.width();
  if (subject.output == "y") {
    const auto unit_of = [=](int64_t position) {
      const int64_t token = position / width / heads;
      return packing.around(token / tokens, token % tokens).index * heads +
             position / width % heads;
    };
    const auto run = [=, &subject](Arithmetic& a, int64_t unit, const Emit& emit) {
      const Head head{subject, a, emit, packing.at(unit / heads), unit % heads, heads, tokens};
      if (head.sequence.slot >= 0) return run_legs(packing, head, -1, scan);
      for (int64_t t = head.sequence.begin; t < head.sequence.end; ++t) {
        Numbers(width).yield(emit, head.at(t));
      }
    };
    return {v.dtype(), math, packing.count() * heads, unit_of, run, 1};
  }
  const int64_t size = subject.actual.view.strides[1];
  const auto run = [=, &subject](Arithmetic& a, int64_t unit, const Emit& emit) {
    const int64_t user = packing.user_of(unit / heads);
    if (user >= 0 && (previous == nullptr || !a.has(Fault::stale_state))) {
      return run_legs(packing, {subject, a, emit, packing.at(user), unit % heads, heads, tokens},
                      unit / heads, scan);
    }
    for (int64_t i = unit * size; i < (unit + 1) * size; ++i) emit(i, previous->value(i));
  };
  return {v.dtype(), math, subject.actual.size() / size, [=](int64_t i) { return i / size; }, run};
}

}  // namespace lastbit::cases
