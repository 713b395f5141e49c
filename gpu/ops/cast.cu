#include "gpu/rows.cuh"
#include "math/fp8.hpp"

namespace lastbit::detail::gpu {
namespace {

/// As many 8-bit floats as fill a word.
constexpr int kLanes = 4;

__global__ void cast_kernel(LASTBIT_IN_PLACE CastArgs a, Rows rows) {
  Place place;
  if (!rows.locate<Mixed<1>>(place)) return;
  store_any(a.y, offset_at<Mixed<1>>(a.y, place), load_any(a.x, offset_at<Mixed<1>>(a.x, place)),
            a.saturate);
}

__global__ void packed_cast_kernel(LASTBIT_IN_PLACE CastArgs a, Rows rows) {
  using Format = Mixed<kLanes>;
  Place place;
  if (!rows.locate<Format>(place)) return;
  const auto word_of = [&](const Tensor& t) -> uint32_t& {
    return static_cast<uint32_t*>(t.data)[offset_at<Format>(t, place) / kLanes];
  };
  Pack<kLanes> values;
  if (is_fp8(a.x.dtype)) {
    const uint32_t codes = word_of(a.x);
    values = make_pack<kLanes>(
        [&](int i) { return from_fp8(a.x.dtype, static_cast<uint8_t>(codes >> 8 * i)); });
  } else {
    values = widen(a.x.dtype, fetch_at<Format>(a.x, place));
  }
  if (!is_fp8(a.y.dtype)) return store_at<Format>(a.y, place, values);
  uint32_t codes = 0;
#pragma unroll
  for (int i = 0; i < kLanes; ++i)
    codes |= uint32_t{to_fp8(a.y.dtype, values[i], a.saturate)} << 8 * i;
  word_of(a.y) = codes;
}

}  // namespace

void run(const CastArgs& args, Queue& queue) {
  CastArgs a = args;
  merge_rows({&a.x, &a.y});
  const bool packed = are_whole_packs(kLanes, a.x, a.y);
  const Rows rows(a.y, packed ? kLanes : 1);
  queue.launch(packed ? packed_cast_kernel : cast_kernel, threads_for(rows.packs), a, rows);
}

}  // namespace lastbit::detail::gpu
