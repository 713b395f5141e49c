#pragma once

#include "diagnosis/model.hpp"

namespace lastbit::cases {

/// The tables of a rotation of [B, T, H, D] heads.
class Rotary {
 public:
  Rotary(const Subject& subject, const Array& heads)
      : cos_(subject.find("cos")),
        sin_(subject.find("sin")),
        tokens_(heads.view.shape[1]),
        heads_(heads.view.shape[2]) {}

  /// Channel `c` of a head. `x` gives a channel's value, and `entry` reads a table.
  template <class Value, class Entry>
  double channel(Arithmetic& a, int64_t head, int64_t c, const Value& x, const Entry& entry,
                 DType products, Fusion fusion) const {
    const int64_t half = cos_ != nullptr ? cos_->view.width() / 2 : 0;
    if (c >= 2 * half) return x(c);
    const int64_t low = c % half;
    const auto pair_in = [&](const Array& table) {
      const int64_t token = table.view.shape[0] == 1 ? head / heads_ % tokens_ : head / heads_;
      const int64_t at = token * 2 * half + low;
      return Pair{entry(table, at), entry(table, at + half)};
    };
    const Pair turned =
        a.rotate({x(low), x(low + half)}, pair_in(*cos_), pair_in(*sin_), products, fusion);
    return c < half ? turned.first : turned.second;
  }

 private:
  const Array* cos_;
  const Array* sin_;
  int64_t tokens_;
  int64_t heads_;
};

}  // namespace lastbit::cases
