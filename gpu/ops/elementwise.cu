#include "gpu/logistic.cuh"
#include "gpu/rows.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kLanes = 4;

__device__ __noinline__ float apply_once(Function function, float x, float divisor) {
  return apply(function, x, divisor);
}

template <int N>
LASTBIT_DEVICE Pack<N> apply_to(Function function, const Pack<N>& x, const Pack<N>& divisor) {
  switch (function) {
    case Function::identity:
      return x;
    case Function::sigmoid_fast:
      return sigmoid_of(Math::cuda_fast, x);
    case Function::silu_fast:
      return silu_of(Math::cuda_fast, x);
    case Function::sigmoid_precise:
      return sigmoid_of(Math::cuda_precise, x);
    case Function::silu_precise:
      return silu_of(Math::cuda_precise, x);
    default:
      return make_pack<N>([&](int i) { return apply_once(function, x[i], divisor[i]); });
  }
}

template <class Format>
__global__ void elementwise_kernel(LASTBIT_IN_PLACE ElementwiseArgs a, Rows rows) {
  Place place;
  if (!rows.locate<Format>(place)) return;
  const auto x_bits = fetch_at<Format>(a.x, place);
  const auto divisor_bits =
      a.function == Function::div_full ? fetch_at<Format>(a.divisor, place) : x_bits;
  const auto x = widen(a.x.dtype, x_bits);
  const auto divisor = widen(a.x.dtype, divisor_bits);
  store_at<Format>(a.y, place, apply_to(a.function, x, divisor));
}

}  // namespace

void run(const ElementwiseArgs& args, Queue& queue) {
  ElementwiseArgs a = args;
  if (!a.divisor.present()) a.divisor = a.x;
  merge_rows({&a.x, &a.divisor, &a.y});
  const bool packed = are_whole_packs(kLanes, a.x, a.divisor, a.y);
  const Rows rows(a.y, packed ? kLanes : 1);
  queue.launch(packed ? elementwise_kernel<Mixed<kLanes>> : elementwise_kernel<Mixed<1>>,
               threads_for(rows.packs), a, rows);
}

}  // namespace lastbit::detail::gpu
