#include "gpu/rows.cuh"
#include "math/pow.hpp"
#include "ops/arithmetic/common.hpp"

namespace lastbit::detail::gpu {
namespace {

template <class Format>
__global__ void fma_kernel(LASTBIT_IN_PLACE FmaArgs args, Rows rows) {
  Place place;
  if (!rows.locate<Format>(place)) return;
  const auto a_bits = fetch_at<Format>(args.a, place);
  const auto b_bits = fetch_at<Format>(args.b, place);
  const auto c_bits = fetch_at<Format>(args.c, place);
  const auto a = widen(Format::dtype(args.a), a_bits);
  const auto b = widen(Format::dtype(args.b), b_bits);
  const auto c = widen(Format::dtype(args.c), c_bits);
  store_at<Format>(args.y, place,
                   make_pack<Format::kLanes>([&](int i) { return fma(a[i], b[i], c[i]); }));
}

template <class Format>
__global__ void binary_kernel(LASTBIT_IN_PLACE BinaryArgs args, Rows rows) {
  Place place;
  if (!rows.locate<Format>(place)) return;
  const auto a_bits = fetch_at<Format>(args.a, place);
  const auto b_bits = fetch_at<Format>(args.b, place);
  const auto a = widen(Format::dtype(args.a), a_bits);
  const auto b = widen(Format::dtype(args.b), b_bits);
  store_at<Format>(args.y, place, make_pack<Format::kLanes>([&](int i) {
                     return combine(args.binary_function, a[i], b[i]);
                   }));
}

template <class Format>
__global__ void power_kernel(LASTBIT_IN_PLACE PowerArgs args, Rows rows) {
  Place place;
  if (!rows.locate<Format>(place)) return;
  const auto base_bits = fetch_at<Format>(args.base, place);
  const auto exponent_bits = fetch_at<Format>(args.exponent, place);
  const auto base = widen(args.base.dtype, base_bits);
  const auto exponent = widen(args.exponent.dtype, exponent_bits);
  store_at<Format>(args.y, place, make_pack<Format::kLanes>([&](int i) {
                     return pow_precise(base[i], exponent[i]);
                   }));
}

}  // namespace

void run(const FmaArgs& given, Queue& queue) {
  FmaArgs args = given;
  merge_rows({&args.a, &args.b, &args.c, &args.y});
  const DType dtype = args.y.dtype;
  const bool packed = args.a.dtype == dtype && args.b.dtype == dtype && args.c.dtype == dtype &&
                      are_whole_packs(lanes_of(dtype), args.a, args.b, args.c, args.y);
  const auto tuned = with_constant(dtype, [](auto type) { return fma_kernel<Packed<type>>; });
  const Rows rows(args.y, packed ? lanes_of(dtype) : 1);
  queue.launch(packed ? tuned : fma_kernel<Mixed<1>>, threads_for(rows.packs), args, rows);
}

void run(const BinaryArgs& given, Queue& queue) {
  BinaryArgs args = given;
  merge_rows({&args.a, &args.b, &args.y});
  const DType dtype = args.y.dtype;
  const bool packed = args.a.dtype == dtype && args.b.dtype == dtype &&
                      are_whole_packs(lanes_of(dtype), args.a, args.b, args.y);
  const auto tuned = with_constant(dtype, [](auto type) { return binary_kernel<Packed<type>>; });
  const Rows rows(args.y, packed ? lanes_of(dtype) : 1);
  queue.launch(packed ? tuned : binary_kernel<Mixed<1>>, threads_for(rows.packs), args, rows);
}

void run(const PowerArgs& given, Queue& queue) {
  constexpr int kLanes = 4;
  PowerArgs args = given;
  merge_rows({&args.base, &args.exponent, &args.y});
  const bool packed = are_whole_packs(kLanes, args.base, args.exponent, args.y);
  const Rows rows(args.y, packed ? kLanes : 1);
  queue.launch(packed ? power_kernel<Mixed<kLanes>> : power_kernel<Mixed<1>>,
               threads_for(rows.packs), args, rows);
}

}  // namespace lastbit::detail::gpu
