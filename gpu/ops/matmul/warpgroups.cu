// Large 16-bit products on Hopper. One `wgmma` of four warps is one step for 64 by 256 sums. It
// reads both operands from shared memory, and runs while the threads request the next ones.

#include "gpu/ops/matmul/wgmma.cuh"

namespace lastbit::detail::gpu {
namespace {

using S = Shape<128, 256, kStripRowBytes, 4, 8 * kWarp>;
using Own = WarpSums<S, 1, S::kColumns / 8>;

// clang-format off
#define LASTBIT_SUMS LASTBIT_BLOCKS(0), LASTBIT_BLOCKS(4), LASTBIT_BLOCKS(8), LASTBIT_BLOCKS(12), \
                     LASTBIT_BLOCKS(16), LASTBIT_BLOCKS(20), LASTBIT_BLOCKS(24), LASTBIT_BLOCKS(28)
#define LASTBIT_WGMMA(types) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." types " {" LASTBIT_FIRST_64 ", " \
    "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
    "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, " \
    "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
    "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127" \
    "}, %128, %129, 1, 1, 1, 0, %130;" : LASTBIT_SUMS : "l"(a), "l"(b), "n"(kByTerms ? 1 : 0))
// clang-format on

template <DType kType, bool kByTerms>
LASTBIT_DEVICE void start_step(uint64_t a, uint64_t b, Pack<4>* sums) {
  if constexpr (kType == DType::bf16) LASTBIT_WGMMA("bf16.bf16");
  if constexpr (kType == DType::f16) LASTBIT_WGMMA("f16.f16");
}

/// Naming the sums keeps the compiler from reading them early.
LASTBIT_DEVICE void await_steps(Pack<4>* sums) {
  asm volatile("wgmma.wait_group.sync.aligned 0;" : LASTBIT_SUMS : : "memory");
}

template <DType kType, bool kByTerms>
__global__ void __launch_bounds__(S::kThreads, 1)
    warpgroup_kernel(LASTBIT_IN_PLACE Product p, Packable packable) {
  extern __shared__ __align__(kEightRows) char aligned_shared[];
  const Tile tile = p.locate<S::kRows, S::kColumns>();
  Own own{static_cast<int>(threadIdx.x / kWarp) * 16, 0};
  own.start(p, tile, aligned_shared);
  using Source = Loader<kType, S, kByTerms, false>;
  Source loader(p, tile, packable, aligned_shared);
  // Two stages are in use at a time: the steps on one may still run when those on the next start.
  for (int i = 0; i + 2 < S::kStages; ++i) loader.fill_next();
  int stage = 0;
#pragma unroll 1
  for (int64_t left = p.sizes.depth; left > 0; left -= Source::kTerms, stage = S::after(stage)) {
    await_operands<S::kStages - 3>();
    const uint32_t a = loader.address() + stage + own.row / kGroupRows * kGroupRows * S::kBytes;
    const uint32_t b = loader.address() + stage + S::kRightAt;
    open_step_group();
#pragma unroll
    for (uint32_t index = 0; index < S::kSteps; ++index) {
      start_step<kType, kByTerms>(descriptor(a + index * kStepBytes),
                                  descriptor(b + index * (kByTerms ? 2 * kEightRows : kStepBytes)),
                                  own.blocks[0]);
    }
    close_step_group();
    loader.fill_next();
    asm volatile("wgmma.wait_group.sync.aligned 1;" ::: "memory");
  }
  await_steps(own.blocks[0]);
  own.finish(p, tile, aligned_shared);
}

template <DType kType>
void launch(Queue& queue, const Product& p) {
  queue.launch(
      is_staged_by_terms(p.args) ? warpgroup_kernel<kType, true> : warpgroup_kernel<kType, false>,
      {p.tiles(S::kRows, S::kColumns), S::kThreads, S::kSharedBytes}, p, Packable(p.args));
}

}  // namespace

bool launch_on_warpgroups(Queue& queue, const Product& p) {
  const Packable packable(p.args);
  if (!k16BitFloats.has(p.args.a.dtype) || !packable.a ||
      !(packable.b || is_staged_by_terms(p.args)) || p.sizes.rows <= S::kRows / 2 ||
      p.sizes.columns <= S::kColumns / 2 ||
      queue.attribute(cudaDevAttrComputeCapabilityMajor) != 9 ||
      3 * p.tiles(S::kRows, S::kColumns) < queue.attribute(cudaDevAttrMultiProcessorCount)) {
    return false;
  }
  p.args.a.dtype == DType::bf16 ? launch<DType::bf16>(queue, p) : launch<DType::f16>(queue, p);
  return true;
}

}  // namespace lastbit::detail::gpu
