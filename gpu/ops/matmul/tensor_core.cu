// The product on the tensor cores. One `mma` instruction is one step for 16 by 8 sums. No sum is
// ever split, and steps of zeros at the end change nothing.

#include "math/tensor_core.hpp"

#include "gpu/ops/matmul/tile.cuh"
#include "gpu/staging.cuh"

namespace lastbit::detail::gpu {
namespace {

/// A step takes this many bytes of each line, in every dtype.
constexpr int kStepBytes = 32;

/// A block's tile. Its operands pass through a ring of stages, each with kBytes of every line.
template <int kRowCount, int kColumnCount, int kByteCount, int kDown, int kAcross, int kStageCount>
struct Shape {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kBytes = kByteCount;
  static constexpr int kStages = kStageCount;
  static constexpr int kWarpsAcross = kAcross;
  static constexpr int kWarpRows = kRows / kDown;
  static constexpr int kWarpColumns = kColumns / kAcross;
  static constexpr int kThreads = kDown * kAcross * kWarp;
  static constexpr int kStageBytes = (kRows + kColumns) * kBytes;
  static constexpr size_t kSharedBytes = size_t{kStages} * kStageBytes;
  static_assert(kSharedBytes >= Sums<kRows, kColumns>::kBytes);
};
using Large = Shape<128, 256, 128, 2, 4, 4>;
using Medium = Shape<64, 64, 128, 2, 2, 4>;
/// For decoding, which is bound by memory: many narrow tiles, with many requests under way.
using Thin = Shape<16, 32, 256, 1, 2, 6>;

/// An array in shared memory. A row's packs are permuted, so that a column lies in all the banks.
template <int kRows, int kPacks>
struct Swizzled {
  static LASTBIT_DEVICE int offset(int row, int pack) {
    constexpr int kPeriod = kPacks < 8 ? kPacks : 8;
    return (row * kPacks + (pack ^ (row / (8 / kPeriod) % kPeriod))) * kPackBytes;
  }

  /// The rows of `from` are dense and aligned. Zeros follow its `rows` and its `bytes`.
  template <int kThreads>
  static LASTBIT_DEVICE void copy(uint32_t to, const char* from, int64_t pitch, int64_t rows,
                                  int64_t bytes) {
    constexpr int kRowsAtOnce = kThreads / kPacks;
    const auto pack = static_cast<int>(threadIdx.x % kPacks);
    const auto first = static_cast<int>(threadIdx.x / kPacks);
    const auto size = static_cast<int>(clamp(bytes - int64_t{pack} * kPackBytes, 0, kPackBytes));
    const auto count = static_cast<int>(clamp(rows, 0, kRows));
    from += first * pitch + int64_t{pack} * kPackBytes;
#pragma unroll
    for (int row = 0; row < kRows; row += kRowsAtOnce, from += kRowsAtOnce * pitch) {
      start_partial_copy(to + offset(first + row, pack), from, first + row < count ? size : 0);
    }
  }

  /// The same for any strides, an element at a time.
  template <class Element>
  static __device__ __noinline__ void gather(char* to, Operand from, int64_t terms) {
    constexpr int kInPack = kPackBytes / sizeof(Element);
    constexpr int kTerms = kPacks * kInPack;
    const bool along_terms = from.line_step != sizeof(Element);
#pragma unroll 8
    for (auto i = static_cast<int>(threadIdx.x); i < kRows * kTerms;
         i += static_cast<int>(blockDim.x)) {
      const int row = along_terms ? i / kTerms : i % kRows;
      const int term = along_terms ? i % kTerms : i / kRows;
      const char* element = from.data + row * from.line_step + term * from.term_step;
      reinterpret_cast<Element*>(to + offset(row, term / kInPack))[term % kInPack] =
          row < from.lines && term < terms ? *reinterpret_cast<const Element*>(element) : 0;
    }
  }
};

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
  if constexpr (kType == DType::bf16) LASTBIT_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  if constexpr (kType == DType::f16) LASTBIT_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  if constexpr (kType == DType::f32) LASTBIT_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
}

/// Which operands can be copied in packs.
struct Packable {
  bool a;
  bool b;
};

/// kByTerms: `b` has dense rows, and stays so in shared memory.
template <DType kType, class S, bool kByTerms>
class Multiplier {
 public:
  LASTBIT_DEVICE Multiplier(const Product& p, Packable packable, char* shared)
      : p_(p), packable_(packable), shared_(shared) {}

  LASTBIT_DEVICE void run() {
    const Sums<S::kRows, S::kColumns> kept{reinterpret_cast<float*>(shared_)};
    if (p_.args.accumulator.present()) {
      kept.start(p_, tile_);
      for_each_pair([&](int row, int column, float& first, float& second) {
        first = kept(row, column), second = kept(row, column + 1);
      });
      __syncthreads();
    }
    add_terms();
    await_copy_groups<0>();
    __syncthreads();
    for_each_pair([&](int row, int column, float first, float second) {
      *reinterpret_cast<float2*>(&kept(row, column)) = {first, second};
    });
    kept.finish(p_, tile_);
  }

 private:
  using Element = std::conditional_t<kType == DType::f32, uint32_t, uint16_t>;
  static constexpr int kTerms = S::kBytes / sizeof(Element);
  static constexpr int kSteps = S::kBytes / kStepBytes;
  static constexpr int kDown = S::kWarpRows / 16;
  static constexpr int kAcross = S::kWarpColumns / 16;
  static constexpr int kRightAt = S::kRows * S::kBytes;
  using Left = Swizzled<S::kRows, S::kBytes / kPackBytes>;
  using Right = std::conditional_t<kByTerms, Swizzled<kTerms, S::kColumns / 8>,
                                   Swizzled<S::kColumns, S::kBytes / kPackBytes>>;

  /// A warp's operands of one step.
  struct Fragments {
    Bits<4> a[kDown];
    Bits<4> b[kAcross];
  };

  template <class Body>
  LASTBIT_DEVICE void for_each_pair(const Body& body) {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < 2 * kAcross; ++j) {
        Pack<4>& sums = sums_[i / 2][j];
        body(row_ + 8 * i + lane_index() / 4, column_ + 8 * j + lane_index() % 4 * 2,
             sums[i % 2 * 2], sums[i % 2 * 2 + 1]);
      }
    }
  }

  template <class Array>
  LASTBIT_DEVICE void fill_by_lines(int at, Operand& from, bool packable) const {
    if (packable) {
      Array::template copy<S::kThreads>(address_ + at, from.data, from.line_step, from.lines,
                                        unasked_ * int64_t{sizeof(Element)});
    } else {
      Array::template gather<Element>(shared_ + at, from, unasked_);
    }
    from.data += kTerms * from.term_step;
  }

  LASTBIT_DEVICE void fill_left(int stage) {
    if (unasked_ > 0) fill_by_lines<Left>(stage, a_, packable_.a);
  }

  LASTBIT_DEVICE void fill_right(int stage) {
    if constexpr (kByTerms) {
      if (unasked_ > 0) {
        Right::template copy<S::kThreads>(address_ + stage + kRightAt, b_.data, b_.term_step,
                                          unasked_, b_.lines * int64_t{sizeof(Element)});
      }
      b_.data += kTerms * b_.term_step;
    } else if (unasked_ > 0) {
      fill_by_lines<Right>(stage + kRightAt, b_, packable_.b);
    }
    unasked_ -= kTerms;
    close_copy_group();
  }

  LASTBIT_DEVICE void load(int stage, int index, Fragments& to) const {
    const int lane = lane_index();
    const uint32_t left = address_ + stage + Left::offset(row_ + lane % 16, 2 * index + lane / 16);
#pragma unroll
    for (int i = 0; i < kDown; ++i) to.a[i] = cut(load_matrices<false>(left + 16 * i * S::kBytes));
#pragma unroll
    for (int j = 0; j < kAcross; ++j) {
      const int offset =
          kByTerms
              ? Right::offset(lane % 16, column_ / 8 + 2 * j + lane / 16) + 32 * index * S::kColumns
              : Right::offset(column_ + lane / 16 * 8 + lane % 8, 2 * index + lane / 8 % 2) +
                    16 * j * S::kBytes;
      to.b[j] = cut(load_matrices<kByTerms>(address_ + stage + kRightAt + offset));
    }
  }

  static LASTBIT_DEVICE Bits<4> cut(Bits<4> bits) {
#pragma unroll
    for (uint32_t& word : bits.words) word &= kType == DType::f32 ? tensor_core::kTf32Mask : ~0U;
    return bits;
  }

  /// Each step's fragments are loaded during the step before it.
  LASTBIT_DEVICE void add_terms() {
#pragma unroll 1
    for (int stage = 0; stage + 1 < S::kStages; ++stage) {
      fill_left(stage * S::kStageBytes);
      fill_right(stage * S::kStageBytes);
    }
    int read = 0;
    int written = (S::kStages - 1) * S::kStageBytes;
    Fragments fragments[2];
    await_copy_groups<S::kStages - 2>();
    __syncthreads();
    load(read, 0, fragments[0]);
#pragma unroll 1
    for (int64_t left = p_.sizes.depth; left > 0; left -= kTerms) {
#pragma unroll
      for (int index = 0; index < kSteps; ++index) {
        if (index + 1 == kSteps) {
          await_copy_groups<S::kStages - 2>();
          __syncthreads();
          written = read;
          read = read == (S::kStages - 1) * S::kStageBytes ? 0 : read + S::kStageBytes;
        }
        load(read, (index + 1) % kSteps, fragments[(index + 1) % 2]);
        const Fragments& now = fragments[index % 2];
#pragma unroll
        for (int i = 0; i < kDown * 2 * kAcross; ++i) {
          const int j = i / kDown;
          step<kType>(now.a[i % kDown], now.b[j / 2].words + j % 2 * 2, sums_[i % kDown][j]);
        }
        if (index == 0) fill_left(written);
        if (index == 1) fill_right(written);
      }
    }
  }

  const Product& p_;
  Packable packable_;
  char* shared_;
  uint32_t address_ = static_cast<uint32_t>(__cvta_generic_to_shared(shared_));
  Tile tile_ = p_.template locate<S::kRows, S::kColumns>();
  Operand a_ = p_.left(tile_);
  Operand b_ = p_.right(tile_);
  int64_t unasked_ = p_.sizes.depth;
  // The warp's corner within the tile.
  int row_ = static_cast<int>(threadIdx.x / kWarp / S::kWarpsAcross) * S::kWarpRows;
  int column_ = static_cast<int>(threadIdx.x / kWarp % S::kWarpsAcross) * S::kWarpColumns;
  Pack<4> sums_[kDown][2 * kAcross] = {};
};

template <DType kType, class S, bool kByTerms>
__global__ void __launch_bounds__(S::kThreads)
    tensor_core_kernel([[maybe_unused]] LASTBIT_IN_PLACE Product p,
                       [[maybe_unused]] Packable packable) {
#if !defined(__CUDA_ARCH__) || __CUDA_ARCH__ >= 800
  extern __shared__ uint4 shared[];
  Multiplier<kType, S, kByTerms>(p, packable, reinterpret_cast<char*>(shared)).run();
#endif
}

template <class S>
void launch(Queue& queue, const Product& p) {
  const MatmulArgs& args = p.args;
  const int lanes = lanes_of(args.a.dtype);
  const Packable packable{is_packable(args.a, lanes), is_packable(args.b, lanes, -2)};
  const auto kernel = with_constant(args.a.dtype, [&](auto type) {
    // `ldmatrix` transposes only 16-bit words.
    if constexpr (type != DType::f32) {
      if (!packable.b && is_packable(args.b, lanes)) return tensor_core_kernel<type, S, true>;
    }
    return tensor_core_kernel<type, S, false>;
  });
  queue.launch(kernel, {p.tiles(S::kRows, S::kColumns), S::kThreads, S::kSharedBytes}, p, packable);
}

/// Hopper, and the data-centre Blackwell. Code built for Turing has no such instructions.
bool has_hopper_arithmetic(Queue& queue) {
  const int major = queue.attribute(cudaDevAttrComputeCapabilityMajor);
  cudaFuncAttributes built{};
  return (major == 9 || major == 10) &&
         queue.check(cudaFuncGetAttributes(&built, tensor_core_kernel<DType::bf16, Thin, false>),
                     "asking about a kernel") &&
         built.ptxVersion >= 80;
}

}  // namespace

bool launch_on_tensor_cores(Queue& queue, const Product& p) {
  if (!has_hopper_arithmetic(queue)) return false;
  const int processors = queue.attribute(cudaDevAttrMultiProcessorCount);
  if (p.sizes.rows <= Thin::kRows) {
    launch<Thin>(queue, p);
  } else if (p.sizes.rows > Medium::kRows && p.sizes.columns > Large::kColumns / 2 &&
             2 * p.tiles(Large::kRows, Large::kColumns) >= processors) {
    launch<Large>(queue, p);
  } else {
    launch<Medium>(queue, p);
  }
  return true;
}

}  // namespace lastbit::detail::gpu
