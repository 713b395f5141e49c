#include "gpu/logistic.cuh"
#include "gpu/rows.cuh"
#include "ops/gdn_gating/common.hpp"

namespace lastbit::detail::gpu {
namespace {

constexpr int kHeadsPerThread = 4;

/// `Softplus` of a pack.
template <int kLanes>
LASTBIT_DEVICE Pack<kLanes> softplus_of(const Softplus& softplus, Math math,
                                        const Pack<kLanes>& x) {
  const auto z = make_pack<kLanes>([&](int i) { return softplus.beta * x[i]; });
  const auto sums = with_constant(math, [&](auto flavour) {
    return make_pack<kLanes>([&](int i) { return 1.0F + exp(flavour, z[i]); });
  });
  return make_pack<kLanes>([&](int i) {
    const float log = log_of_normal(sums[i]) + (sums[i] < infinity() ? 0.0F : sums[i]);
    float soft = softplus.inverse_beta * log;
    asm volatile("" : "+f"(soft));  // Computed even if it is not chosen: a branch would cost more.
    return z[i] <= softplus.threshold ? soft : x[i];
  });
}

template <class Format>
__global__ void gating_kernel(LASTBIT_IN_PLACE GdnGatingArgs args, Softplus softplus, Rows rows) {
  constexpr int kLanes = Format::kLanes;
  Place place;
  if (!rows.locate<Format>(place)) return;
  const auto column = [&](int64_t stride) {
    return kLanes == 1 ? place.column * stride : place.column;
  };
  const auto at = [&](const Tensor& t) { return place.row * t.strides[0] + column(t.strides[1]); };
  const auto of_heads = [&](const Tensor& t) {
    return fetch<kLanes>(t.dtype, t.data, column(t.strides[0]));
  };
  const DType a_type = Format::dtype(args.a);
  const DType b_type = Format::dtype(args.b);
  const Bits<kLanes> bits[] = {fetch<kLanes>(a_type, args.a.data, at(args.a)),
                               fetch<kLanes>(b_type, args.b.data, at(args.b)), of_heads(args.A_log),
                               of_heads(args.dt_bias)};
  const Pack<kLanes> a = widen(a_type, bits[0]);
  const Pack<kLanes> a_log = widen(args.A_log.dtype, bits[2]);
  const Pack<kLanes> dt_bias = widen(args.dt_bias.dtype, bits[3]);
  const Math math = math_of(args);
  const Pack<kLanes> soft =
      softplus_of(softplus, math, make_pack<kLanes>([&](int i) { return a[i] + dt_bias[i]; }));
  const Pack<kLanes> g = with_constant(math, [&](auto flavour) {
    return make_pack<kLanes>([&](int i) { return (0.0F - exp(flavour, a_log[i])) * soft[i]; });
  });
  const Pack<kLanes> beta = sigmoid_of(math, widen(b_type, bits[1]));
  deposit(DType::f32, args.g.data, at(args.g), narrow(DType::f32, g));
  deposit(b_type, args.beta_out.data, at(args.beta_out), narrow(b_type, beta));
}

}  // namespace

void run(const GdnGatingArgs& a, Queue& queue) {
  const bool packed = a.a.dtype == a.b.dtype && are_whole_packs(kHeadsPerThread, a.a, a.b, a.A_log,
                                                                a.dt_bias, a.g, a.beta_out);
  const Rows rows(a.g, packed ? kHeadsPerThread : 1);
  const auto tuned = with_constant(
      a.a.dtype, [](auto type) { return gating_kernel<Packed<type, kHeadsPerThread>>; });
  queue.launch(packed ? tuned : gating_kernel<Mixed<1>>, threads_for(rows.packs), a, Softplus(a),
               rows);
}

}  // namespace lastbit::detail::gpu
