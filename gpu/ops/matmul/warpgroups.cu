// Large 16-bit products on Hopper. One `wgmma` of four warps is one step for 64 by 256 sums. It
// reads both operands from shared memory, and runs while the threads request the next ones.

#include "gpu/ops/matmul/stages.cuh"

namespace lastbit::detail::gpu {
namespace {

using S = Shape<128, 256, 128, 4, 8 * kWarp>;
using Own = WarpSums<S, 1, S::kColumns / 8>;
constexpr int kGroupRows = 64;
/// The hardware permutes packs as `Swizzled` does, in arrays that are aligned to this.
constexpr uint32_t kEightRows = 8 * S::kBytes;

/// How `wgmma` finds an operand: its address, the distances between strips and between runs of
/// eight rows, and the kind of permutation.
LASTBIT_DEVICE uint64_t descriptor(uint32_t address) {
  constexpr uint64_t kStripBytes = uint64_t{64} * S::kBytes;
  return address / 16 | kStripBytes / 16 << 16 | uint64_t{kEightRows} / 16 << 32 |
         uint64_t{1} << 62;
}

// clang-format off
#define LASTBIT_BLOCK(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define LASTBIT_BLOCKS(j) LASTBIT_BLOCK(j), LASTBIT_BLOCK((j) + 1), LASTBIT_BLOCK((j) + 2), LASTBIT_BLOCK((j) + 3)
#define LASTBIT_SUMS LASTBIT_BLOCKS(0), LASTBIT_BLOCKS(4), LASTBIT_BLOCKS(8), LASTBIT_BLOCKS(12), \
                     LASTBIT_BLOCKS(16), LASTBIT_BLOCKS(20), LASTBIT_BLOCKS(24), LASTBIT_BLOCKS(28)
#define LASTBIT_WGMMA(types) \
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32." types " {" \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63, " \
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
    await_copy_groups<S::kStages - 3>();
    asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
    __syncthreads();
    const uint32_t a = loader.address() + stage + own.row / kGroupRows * kGroupRows * S::kBytes;
    const uint32_t b = loader.address() + stage + S::kRightAt;
    asm volatile("wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (uint32_t index = 0; index < S::kSteps; ++index) {
      start_step<kType, kByTerms>(descriptor(a + index * kStepBytes),
                                  descriptor(b + index * (kByTerms ? 2 * kEightRows : kStepBytes)),
                                  own.blocks[0]);
    }
    asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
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
