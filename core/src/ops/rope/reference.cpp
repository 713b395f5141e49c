#include "backends.hpp"
#include "checker.hpp"
#include "ops/rope/common.hpp"

namespace lastbit::detail {
namespace {

using Args = RopeArgs;

void rotate_head(const Args& a, int64_t row) {
  const int64_t token = row / a.x.shape[2] % a.x.shape[1];
  const int64_t batch = row / a.x.shape[2] / a.x.shape[1];
  const int64_t pairs = rotary::pairs_of(a);
  const RowOf x(a.x, row);
  const RowOf y(a.y, row);
  for (int64_t pair = 0; pair < pairs; ++pair) {
    const int64_t first = a.interleaved ? 2 * pair : pair;
    const int64_t second = first + (a.interleaved ? 1 : pairs);
    const auto times = [&](float value, const Tensor& table, int64_t channel) {
      const int64_t entry = (a.full_width ? channel : pair) * table.step();
      const float factor = load(table, rotary::table_offset(a, table, batch, token) + entry);
      return round_to(a.round_products ? a.x.dtype : DType::f32, value * factor);
    };
    const float u = x(first);
    const float v = x(second);
    y.set(first, times(u, a.cos, first) - times(v, a.sin, first));
    y.set(second, times(v, a.cos, second) + times(u, a.sin, second));
  }
  for (int64_t i = 2 * pairs; i < a.x.width(); ++i) y.set(i, x(i));
}

}  // namespace

bool unusual::after(Checker& c, const Args& a) {
  const int64_t entries = a.cos.width();
  const int64_t most = a.x.width() / (a.full_width ? 1 : 2);
  if (a.full_width && entries % 2 != 0) return c.fail("cos", "an even last axis", entries);
  if (entries > most) {
    return c.fail("cos",
                  a.full_width ? "a last axis of at most D = "
                               : "full_width, or a last axis of at most D / 2 = ",
                  most, entries);
  }
  const int64_t least = a.positions.present() ? (a.positions.size() > 0 ? 1 : 0) : a.x.shape[1];
  return a.cos.shape[1] >= least ||
         c.fail("cos", "a number of rows of at least ", least, a.cos.shape[1]);
}

void reference::run(const Args& args, const Launch& launch) {
  for_each_index(launch, args.y.rows(), args.y.width() * kScalarCost,
                 [&](int64_t row) { rotate_head(args, row); });
}

}  // namespace lastbit::detail
