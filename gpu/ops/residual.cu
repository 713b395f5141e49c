#include "gpu/rows.cuh"

namespace lastbit::detail::gpu {
namespace {

template <class Format>
__global__ void residual_kernel(LASTBIT_IN_PLACE ResidualArgs a, Rows rows) {
  constexpr int kLanes = Format::kLanes;
  Place place;
  if (!rows.locate<Format>(place)) return;
  const DType dtype = Format::dtype(a.y);
  const auto branch_bits = fetch_at<Format>(a.branch, place);
  const auto residual_bits = fetch_at<Format>(a.residual, place);
  const auto scale = widen(
      a.scale.dtype, fetch<kLanes>(a.scale.dtype, a.scale.data, offset_of(a.scale, place.column)));
  const auto branch = widen(Format::dtype(a.branch), branch_bits);
  const auto residual = widen(dtype, residual_bits);
  const auto scaled =
      rounded(dtype, make_pack<kLanes>([&](int i) { return branch[i] * scale[i]; }));
  store_at<Format>(a.y, place, make_pack<kLanes>([&](int i) { return scaled[i] + residual[i]; }));
}

}  // namespace

void run(const ResidualArgs& args, Queue& queue) {
  ResidualArgs a = args;
  merge_rows({&a.branch, &a.residual, &a.y});
  const int lanes = lanes_of(a.y.dtype);
  const bool packed = are_whole_packs(lanes, a.branch, a.scale, a.residual, a.y);
  auto tuned = with_constant(a.y.dtype, [](auto type) { return residual_kernel<Packed<type>>; });
  if (a.branch.dtype != a.y.dtype) tuned = residual_kernel<Mixed<lanes_of(DType::f32)>>;
  const Rows rows(a.y, packed ? lanes : 1);
  queue.launch(packed ? tuned : residual_kernel<Mixed<1>>, threads_for(rows.packs), a, rows);
}

}  // namespace lastbit::detail::gpu
