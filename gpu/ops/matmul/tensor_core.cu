// The product on the tensor cores, a warp at a time. One `mma` is one step for 16 by 8 sums.

#include "gpu/ops/matmul/stages.cuh"

namespace lastbit::detail::gpu {
namespace {

using Square = Shape<64, 64, 128, 4, 4 * kWarp>;
/// For decoding, which is bound by memory: many narrow tiles, with many requests under way.
using Thin = Shape<16, 32, 256, 4, 2 * kWarp>;

/// Four 8 by 8 matrices of 16-bit words. Each lane names one of their rows.
template <bool kTransposed>
LASTBIT_DEVICE Bits<4> load_matrices(uint32_t row) {
  Bits<4> m;
  if constexpr (kTransposed) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.words[0]), "=r"(m.words[1]), "=r"(m.words[2]), "=r"(m.words[3])
                 : "r"(row));
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(m.words[0]), "=r"(m.words[1]), "=r"(m.words[2]), "=r"(m.words[3])
                 : "r"(row));
  }
  return m;
}

#define LASTBIT_MMA(form)                                                                       \
  asm volatile("mma.sync.aligned." form                                                         \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "                                \
               "{%0, %1, %2, %3};"                                                              \
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                     \
               : "r"(a.words[0]), "r"(a.words[1]), "r"(a.words[2]), "r"(a.words[3]), "r"(b[0]), \
                 "r"(b[1]))

template <DType kType>
LASTBIT_DEVICE void step(const Bits<4>& a, const uint32_t* b, Pack<4>& sums) {
  static_assert(kType == DType::f32 || k16BitFloats.has(kType));
  if constexpr (kType == DType::bf16) LASTBIT_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (kType == DType::f16) LASTBIT_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (kType == DType::f32) LASTBIT_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}

/// A warp's operands of one step, in blocks of 16 lines.
template <DType kType, class S, bool kByTerms, bool kGathers>
struct Fragments {
  using Source = Loader<kType, S, kByTerms, kGathers>;
  static constexpr int kWarpsAcross = 2;
  static constexpr int kDown = S::kRows / 16 / (S::kThreads / kWarp / kWarpsAcross);
  static constexpr int kAcross = S::kColumns / 16 / kWarpsAcross;
  using Own = WarpSums<S, kDown, 2 * kAcross>;

  Bits<4> a[kDown];
  Bits<4> b[kAcross];

  LASTBIT_DEVICE void load(uint32_t stage, int index, const Own& own) {
    const int lane = lane_index();
    const uint32_t left = stage + Source::Left::offset(own.row + lane % 16, 2 * index + lane / 16);
#pragma unroll
    for (int i = 0; i < kDown; ++i) a[i] = cut(load_matrices<false>(left + 16 * i * S::kBytes));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const int column = own.column + 16 * j + lane / 16 * 8;
      const int offset = kByTerms
                             ? Source::Right::offset(16 * index + lane % 16, column / 8)
                             : Source::Right::offset(column + lane % 8, 2 * index + lane / 8 % 2);
      b[j] = cut(load_matrices<kByTerms>(stage + S::kRightAt + offset));
    }
  }

  LASTBIT_DEVICE void add_to(Own& own) const {
#pragma unroll
    for (int i = 0; i < kDown * 2 * kAcross; ++i) {
      const int j = i / kDown;
      step<kType>(a[i % kDown], b[j / 2].words + j % 2 * 2, own.blocks[i % kDown][j]);
    }
  }

  static LASTBIT_DEVICE Bits<4> cut(Bits<4> bits) {
    constexpr uint32_t kRead = tensor_core_of(kType).read_bits;
#pragma unroll
    for (uint32_t& word : bits.words) word &= kRead;
    return bits;
  }
};

/// Each step's fragments are loaded during the step before it.
template <DType kType, class S, bool kByTerms, bool kGathers>
LASTBIT_DEVICE void multiply(const Product& p, Packable packable, char* shared) {
  using Step = Fragments<kType, S, kByTerms, kGathers>;
  const Tile tile = p.locate<S::kRows, S::kColumns>();
  const auto warp = static_cast<int>(threadIdx.x / kWarp);
  typename Step::Own own{warp / Step::kWarpsAcross * Step::kDown * 16,
                         warp % Step::kWarpsAcross * Step::kAcross * 16};
  own.start(p, tile, shared);
  typename Step::Source loader(p, tile, packable, shared);
#pragma unroll 1
  for (int i = 0; i + 1 < S::kStages; ++i) loader.fill_next();
  await_copy_groups<S::kStages - 2>();
  __syncthreads();
  int stage = 0;
  Step steps[2];
  steps[0].load(loader.address(), 0, own);
#pragma unroll 1
  for (int64_t left = p.sizes.depth; left > 0; left -= Step::Source::kTerms) {
#pragma unroll
    for (int index = 0; index < S::kSteps; ++index) {
      if (index + 1 == S::kSteps) {
        await_copy_groups<S::kStages - 2>();
        __syncthreads();
        stage = S::after(stage);
      }
      steps[(index + 1) % 2].load(loader.address() + stage, (index + 1) % S::kSteps, own);
      steps[index % 2].add_to(own);
      if (index == 0) loader.fill_next();
    }
  }
  own.finish(p, tile, shared);
}

template <DType kType, class S, bool kByTerms, bool kGathers>
__global__ void __launch_bounds__(S::kThreads)
    tensor_core_kernel([[maybe_unused]] LASTBIT_IN_PLACE Product p,
                       [[maybe_unused]] Packable packable) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  extern __shared__ uint4 shared[];
  multiply<kType, S, kByTerms, kGathers>(p, packable, reinterpret_cast<char*>(shared));
#endif
}

template <class S>
void launch(Queue& queue, const Product& p) {
  const Packable packable(p.args);
  const auto kernel = with_constant(p.args.a.dtype, [&](auto type) {
    if (packable.a && is_staged_by_terms(p.args))
      return tensor_core_kernel<type, S, size_of(type) == 2, false>;
    return packable.a && packable.b ? tensor_core_kernel<type, S, false, false>
                                    : tensor_core_kernel<type, S, false, true>;
  });
  queue.launch(kernel, {p.tiles(S::kRows, S::kColumns), S::kThreads, S::kSharedBytes}, p, packable);
}

/// Hopper, and the data-centre Blackwell. Code built for Turing has no such instructions.
bool has_hopper_arithmetic(Queue& queue) {
  const int major = queue.attribute(cudaDevAttrComputeCapabilityMajor);
  cudaFuncAttributes built{};
  return (major == 9 || major == 10) &&
         queue.check(
             cudaFuncGetAttributes(&built, tensor_core_kernel<DType::bf16, Thin, false, false>),
             "asking about a kernel") &&
         built.ptxVersion >= 80;
}

}  // namespace

bool launch_on_tensor_cores(Queue& queue, const Product& p) {
  if (!has_hopper_arithmetic(queue)) return false;
  if (p.sizes.rows <= Thin::kRows) {
    launch<Thin>(queue, p);
  } else if (!launch_on_warpgroups(queue, p)) {
    launch<Square>(queue, p);
  }
  return true;
}

}  // namespace lastbit::detail::gpu
