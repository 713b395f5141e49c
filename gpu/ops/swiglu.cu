#include "gpu/logistic.cuh"
#include "gpu/rows.cuh"
#include "ops/swiglu/common.hpp"

namespace lastbit::detail::gpu {
namespace {

template <class Format>
__global__ void swiglu_kernel(LASTBIT_IN_PLACE SwigluArgs a, Rows rows) {
  Place place;
  if (!rows.locate<Format>(place)) return;
  const DType dtype = Format::dtype(a.y);
  const auto gate_bits = fetch_at<Format>(a.gate, place);
  const auto value_bits = fetch_at<Format>(a.value, place);
  const auto activated = rounded(dtype, silu_of(a.math, widen(dtype, gate_bits)));
  const auto value = widen(dtype, value_bits);
  store_at<Format>(a.y, place,
                   make_pack<Format::kLanes>([&](int i) { return activated[i] * value[i]; }));
}

}  // namespace

size_t scratch(const SwigluArgs& /*args*/) { return 0; }

Status run(const SwigluArgs& args, const Context& context) {
  SwigluArgs a{.gate = gate_of(args), .value = value_of(args), .y = args.y, .math = math_of(args)};
  merge_rows({&a.gate, &a.value, &a.y});
  const int lanes = lanes_of(a.y.dtype);
  const bool packed = are_whole_packs(lanes, a.gate, a.value, a.y);
  const auto tuned =
      with_constant(a.y.dtype, [](auto type) { return swiglu_kernel<Packed<type>>; });
  const Rows rows(a.y, packed ? lanes : 1);
  Queue queue("swiglu", context);
  queue.launch(packed ? tuned : swiglu_kernel<Mixed<1>>, threads_for(rows.packs), a, rows);
  return queue.status();
}

}  // namespace lastbit::detail::gpu
