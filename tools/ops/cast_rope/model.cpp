#include "ops/rotary_model.hpp"

namespace lastbit::cases {

Model cast_rope_model(const Subject& subject) {
  const Array& x = subject.input("x");
  const Rotary rotary(subject, x);
  return pointwise(subject, DType::bf16, Math::automatic, [=, &x](Arithmetic& a, int64_t i) {
    const int64_t c = i % x.view.width();
    const auto value = [&](int64_t at) {
      return a.round(DType::bf16, a.load(x, i - c + at), Site::input);
    };
    const auto entry = [&](const Array& table, int64_t at) {
      return a.round(DType::bf16, a.load(table, at), Site::table);
    };
    return rotary.channel(a, i / x.view.width(), c, value, entry, DType::bf16, Fusion::none);
  });
}

}  // namespace lastbit::cases
