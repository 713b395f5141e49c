#pragma once

// What the kernels on Hopper's `wgmma` share. Four warps start such a step together, and it runs
// while they go on. Only files that are built for sm_90a may include this.

#include "gpu/ops/matmul/stages.cuh"

namespace lastbit::detail::gpu {

/// The rows of the sums of four warps.
inline constexpr int kGroupRows = 64;
/// An operand lies in strips whose rows have so many bytes.
inline constexpr int kStripRowBytes = 128;
/// The hardware permutes packs as `Swizzled` does, in arrays that are aligned to this.
inline constexpr uint32_t kEightRows = 8 * kStripRowBytes;

/// How `wgmma` finds an operand: its address, the distances between strips and between runs of
/// eight rows, and the kind of permutation.
LASTBIT_DEVICE uint64_t descriptor(uint32_t address) {
  constexpr uint64_t kStripBytes = uint64_t{64} * kStripRowBytes;
  return address / 16 | kStripBytes / 16 << 16 | uint64_t{kEightRows} / 16 << 32 |
         uint64_t{1} << 62;
}

/// Waits until the steps may read all the block's groups of copies but the latest `kOpen`.
template <int kOpen>
LASTBIT_DEVICE void await_operands() {
  await_copy_groups<kOpen>();
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
  __syncthreads();
}

LASTBIT_DEVICE void open_step_group() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
LASTBIT_DEVICE void close_step_group() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// An instruction's operands: one block of `sums` for 8 columns, and four.
// clang-format off
#define LASTBIT_BLOCK(j) "+f"(sums[j][0]), "+f"(sums[j][1]), "+f"(sums[j][2]), "+f"(sums[j][3])
#define LASTBIT_BLOCKS(j) LASTBIT_BLOCK(j), LASTBIT_BLOCK((j) + 1), LASTBIT_BLOCK((j) + 2), LASTBIT_BLOCK((j) + 3)
#define LASTBIT_FIRST_32 \
    "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
    "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define LASTBIT_FIRST_64 LASTBIT_FIRST_32 ", " \
    "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
    "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
// clang-format on

}  // namespace lastbit::detail::gpu
