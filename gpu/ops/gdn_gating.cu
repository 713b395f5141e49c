#include "gpu/rows.cuh"
#include "ops/gdn_gating.hpp"

namespace lastbit::detail::gpu {
namespace {

constexpr int kLanes = 4;

template <int N>
__global__ void gating_kernel(LASTBIT_IN_PLACE GdnGatingArgs args, Softplus softplus, Rows rows) {
  Place place;
  if (!rows.locate<Mixed<N>>(place)) return;
  const auto at = [&](const Tensor& matrix) { return offset_of(matrix, place.row, place.column); };
  const auto of_row = [&](const Tensor& t) { return fetch<N>(t.dtype, t.data, at(t)); };
  const auto of_head = [&](const Tensor& t) {
    return fetch<N>(t.dtype, t.data, offset_of(t, place.column));
  };
  const Bits<N> bits[] = {of_row(args.a), of_row(args.b), of_head(args.A_log),
                          of_head(args.dt_bias)};
  const Pack<N> a = widen(args.a.dtype, bits[0]);
  const Pack<N> b = widen(args.b.dtype, bits[1]);
  const Pack<N> a_log = widen(args.A_log.dtype, bits[2]);
  const Pack<N> dt_bias = widen(args.dt_bias.dtype, bits[3]);
  Pack<N> g;
  Pack<N> beta;
  with_constant(math_of(args), [&](auto math) {
    g = make_pack<N>(
        [&](int i) { return (0.0F - exp(math, a_log[i])) * softplus(math, a[i] + dt_bias[i]); });
    beta = make_pack<N>([&](int i) { return sigmoid(math, b[i]); });
  });
  deposit(DType::f32, args.g.data, at(args.g), narrow(DType::f32, g));
  deposit(args.b.dtype, args.beta_out.data, at(args.beta_out), narrow(args.b.dtype, beta));
}

}  // namespace

size_t scratch(const GdnGatingArgs& /*args*/) { return 0; }

Status run(const GdnGatingArgs& a, const Context& context) {
  const bool packed = are_whole_packs(kLanes, a.a, a.b, a.A_log, a.dt_bias, a.g, a.beta_out);
  const Rows rows(a.g, packed ? kLanes : 1);
  Queue queue("gdn_gating", context);
  queue.launch(packed ? gating_kernel<kLanes> : gating_kernel<1>, threads_for(rows.packs), a,
               Softplus(a), rows);
  return queue.status();
}

}  // namespace lastbit::detail::gpu
