#pragma once

// What the models of the scans share.

#include <vector>

#include "diagnosis/model.hpp"

namespace lastbit::cases {

struct Numbers {
  explicit Numbers(int64_t size) : count(size), values(static_cast<size_t>(size)) {}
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

/// One head of one sequence.
struct Head {
  const Subject& subject;
  Arithmetic& a;
  const Emit& emit;
  Packing::Sequence sequence;
  int64_t head;
  int64_t heads;
  int64_t tokens;

  /// Its place in a state, and a token's in a [B, T, heads] tensor or in one of grouped heads.
  int64_t in_state() const { return sequence.slot * heads + head; }
  int64_t at(int64_t token) const { return (sequence.row * tokens + token) * heads + head; }
  int64_t grouped(const Array& array, int64_t token) const {
    return at(token) / (heads / array.view.shape[2]);
  }
  const Array* incoming(const char* name) const {
    const Array* const state = subject.find(name);
    return state != nullptr && a.has(Fault::ignored_state) ? nullptr : state;
  }
  double kept(double state) const { return a.round_if(Fault::accumulate_16bit_state, state); }
};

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
      if (head.sequence.slot >= 0) return scan(head);
      for (int64_t t = head.sequence.begin; t < head.sequence.end; ++t) {
        Numbers(width).yield(emit, head.at(t));
      }
    };
    return {v.dtype(), math, packing.count() * heads, unit_of, run};
  }
  const int64_t size = subject.actual.view.strides[1];
  const auto run = [=, &subject](Arithmetic& a, int64_t unit, const Emit& emit) {
    const int64_t user = packing.user_of(unit / heads);
    if (user >= 0 && (previous == nullptr || !a.has(Fault::stale_state))) {
      return scan({subject, a, emit, packing.at(user), unit % heads, heads, tokens});
    }
    for (int64_t i = unit * size; i < (unit + 1) * size; ++i) emit(i, previous->value(i));
  };
  return {v.dtype(), math, subject.actual.size() / size, [=](int64_t i) { return i / size; }, run};
}

}  // namespace lastbit::cases
