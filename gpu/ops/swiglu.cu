#include "gpu/logistic.cuh"
#include "gpu/rows.cuh"
#include "ops/swiglu/common.hpp"

namespace lastbit::detail::gpu {
namespace {

template <class Format, bool kIsPlain>
__global__ void swiglu_kernel(LASTBIT_IN_PLACE SwigluArgs a, Rows rows, float limit) {
  constexpr int kLanes = Format::kLanes;
  Place place;
  if (!rows.locate<Format>(place)) return;
  const DType dtype = Format::dtype(a.y);
  const auto gate_bits = fetch_at<Format>(a.gate, place);
  const auto value_bits = fetch_at<Format>(a.value, place);
  auto gate = widen(dtype, gate_bits);
  if (!kIsPlain) gate = make_pack<kLanes>([&](int i) { return gate[i] > limit ? limit : gate[i]; });
  gate = activated(kIsPlain ? GateFunction::silu : a.gate_function, a.math, gate);
  if (kIsPlain || !a.single_rounding) gate = rounded(dtype, gate);
  const auto value = widen(dtype, value_bits);
  store_at<Format>(a.y, place, make_pack<kLanes>([&](int i) {
                     return gate[i] * (kIsPlain ? value[i] : limited(value[i], -limit, limit));
                   }));
}

}  // namespace

void run(const SwigluArgs& args, Queue& queue) {
  SwigluArgs a{.gate = gate_of(args),
               .value = value_of(args),
               .y = args.y,
               .math = math_of(args),
               .gate_function = args.gate_function,
               .single_rounding = args.single_rounding};
  merge_rows({&a.gate, &a.value, &a.y});
  const int lanes = lanes_of(a.y.dtype);
  const bool packed = are_whole_packs(lanes, a.gate, a.value, a.y);
  const auto tuned = with_constant(a.y.dtype, [&](auto type) {
    return is_plain(args) ? swiglu_kernel<Packed<type>, true> : swiglu_kernel<Packed<type>, false>;
  });
  const Rows rows(a.y, packed ? lanes : 1);
  queue.launch(packed ? tuned : swiglu_kernel<Mixed<1>, false>, threads_for(rows.packs), a, rows,
               limit_of(args, a.y.dtype));
}

}  // namespace lastbit::detail::gpu
