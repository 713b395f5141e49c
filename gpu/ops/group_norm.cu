// A crew takes a group, and reads it twice.

#include "ops/norms/group_norm.hpp"

#include "gpu/crew.cuh"
#include "gpu/pack.cuh"

namespace lastbit::detail::gpu {
namespace {

template <DType kType>
__global__ void __launch_bounds__(kMostBlockThreads)
    group_norm_kernel(LASTBIT_IN_PLACE GroupNormArgs args, LASTBIT_IN_PLACE Crews crews,
                      Divisor groups, Divisor positions) {
  const Crew crew(crews);
  const Division<int64_t> which = groups.divide(crew.row);
  const int64_t size = norms::group_size(args);
  const auto offset = [&](const Tensor& tensor, int64_t i) {
    const Division<int64_t> at = positions.divide(i);
    return offset_of(tensor, which.quotient, which.remainder, at.quotient, at.remainder);
  };
  const auto x = [&](int64_t i) {
    return widen(kType, fetch<1>(kType, args.x.data, offset(args.x, i)))[0];
  };
  const norms::Group group(args, which.quotient, which.remainder,
                           crew.total(WelfordRule{}, size, x));
  if (crew.leads()) group.store_statistics();
  int64_t channel = -1;
  norms::Affine affine;
  for (int64_t i = crew.member; crew.has_row && i < size; i += crew.size()) {
    if (positions.divide(i).quotient != channel) {
      channel = positions.divide(i).quotient;
      affine = group.affine(channel);
    }
    deposit(kType, args.y.data, offset(args.y, i), narrow(kType, Pack<1>{affine(x(i))}));
  }
}

}  // namespace

void run(const GroupNormArgs& args, Queue& queue) {
  const int64_t* const shape = args.x.shape;
  const Crews crews{stock_group_norm_order(norms::group_size(args)), shape[0] * shape[1], false};
  const auto kernel =
      with_constant(args.x.dtype, [](auto type) { return group_norm_kernel<type>; });
  queue.launch(kernel, crews.grid(), args, crews, Divisor(shape[1]), Divisor(shape[3]));
}

}  // namespace lastbit::detail::gpu
