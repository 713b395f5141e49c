#include "gpu/rows.cuh"

namespace lastbit::detail::gpu {
namespace {

constexpr int kLanes = 4;

__device__ __noinline__ float apply_once(Function function, float x, float divisor) {
  return apply(function, x, divisor);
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
  store_at<Format>(a.y, place, make_pack<Format::kLanes>([&](int i) {
                     if (a.function == Function::identity) return x[i];
                     return apply_once(a.function, x[i], divisor[i]);
                   }));
}

}  // namespace

size_t scratch(const ElementwiseArgs& /*args*/) { return 0; }

Status run(const ElementwiseArgs& args, const Context& context) {
  ElementwiseArgs a = args;
  if (!a.divisor.present()) a.divisor = a.x;
  merge_rows({&a.x, &a.divisor, &a.y});
  const bool packed = are_whole_packs(kLanes, a.x, a.divisor, a.y);
  const Rows rows(a.y, packed ? kLanes : 1);
  Queue queue("elementwise", context);
  queue.launch(packed ? elementwise_kernel<Mixed<kLanes>> : elementwise_kernel<Mixed<1>>,
               threads_for(rows.packs), a, rows);
  return queue.status();
}

}  // namespace lastbit::detail::gpu
