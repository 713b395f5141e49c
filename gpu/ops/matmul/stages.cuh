#pragma once

// How operands reach the tensor cores: through a ring of stages in shared memory, each with a few
// steps of every line of a tile. No sum is ever split, and steps of zeros at the end change
// nothing.

#include "gpu/ops/matmul/tile.cuh"
#include "gpu/staging.cuh"
#include "math/orders.hpp"

namespace lastbit::detail::gpu {

/// A step takes this many bytes of each line, in every dtype.
inline constexpr int kStepBytes = 32;

/// A tile, the bytes of each line in a stage, the stages and the threads.
template <int kRowCount, int kColumnCount, int kByteCount, int kStageCount, int kThreadCount>
struct Shape {
  static constexpr int kRows = kRowCount;
  static constexpr int kColumns = kColumnCount;
  static constexpr int kBytes = kByteCount;
  static constexpr int kStages = kStageCount;
  static constexpr int kThreads = kThreadCount;
  static constexpr int kSteps = kBytes / kStepBytes;
  /// Where `b` begins within a stage.
  static constexpr int kRightAt = kRows * kBytes;
  static constexpr int kStageBytes = (kRows + kColumns) * kBytes;
  static constexpr size_t kSharedBytes = size_t{kStages} * kStageBytes;
  static_assert(kSharedBytes >= Sums<kRows, kColumns>::kBytes);

  /// Stages are named by their offsets.
  static constexpr int after(int stage) {
    return stage == (kStages - 1) * kStageBytes ? 0 : stage + kStageBytes;
  }
};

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
  template <int kThreads, class Element>
  static LASTBIT_DEVICE void gather(char* to, const Operand& from, int64_t terms) {
    constexpr int kInPack = kPackBytes / sizeof(Element);
    constexpr int kTerms = kPacks * kInPack;
    constexpr int kAtOnce = 16;
    const bool along_terms = from.line_step != sizeof(Element);
    const auto row_of = [&](int i) { return along_terms ? i / kTerms : i % kRows; };
    const auto term_of = [&](int i) { return along_terms ? i % kTerms : i / kRows; };
#pragma unroll 1
    for (auto first = static_cast<int>(threadIdx.x); first < kRows * kTerms;
         first += kAtOnce * kThreads) {
      Element elements[kAtOnce];
#pragma unroll
      for (int j = 0, i = first; j < kAtOnce; ++j, i += kThreads) {
        const char* element = from.data + row_of(i) * from.line_step + term_of(i) * from.term_step;
        const bool exists = row_of(i) < from.lines && term_of(i) < terms;
        elements[j] = exists ? __ldg(reinterpret_cast<const Element*>(element)) : 0;
      }
#pragma unroll
      for (int j = 0, i = first; j < kAtOnce; ++j, i += kThreads) {
        char* pack = to + offset(row_of(i), term_of(i) / kInPack);
        reinterpret_cast<Element*>(pack)[term_of(i) % kInPack] = elements[j];
      }
    }
  }
};

/// Which operands can be copied in packs of terms.
struct Packable {
  bool a;
  bool b;

  explicit Packable(const MatmulArgs& args)
      : a(is_packable(args.a, lanes_of(args.a.dtype))),
        b(is_packable(args.b, lanes_of(args.b.dtype), -2)) {}
};

/// Whether `b` is better staged by terms, as it lies. The hardware transposes only 16-bit words.
inline bool is_staged_by_terms(const MatmulArgs& args) {
  return size_of(args.b.dtype) == 2 && !Packable(args).b &&
         is_packable(args.b, lanes_of(args.b.dtype));
}

/// Fills one stage after another. With kByTerms, `b` is in strips of up to 64 columns. Without
/// kGathers, both operands must be copied in packs.
template <DType kType, class S, bool kByTerms, bool kGathers>
class Loader {
  static constexpr TensorCore kCore = tensor_core_of(kType);
  static_assert(kCore.terms * size_of(kType) == kStepBytes && kCore.kept_bits == 25 &&
                    kCore.least_top == -133,
                "the hardware has only Hopper's order: product.cu imitates any other");

 public:
  using Element = Word<kType>;
  static constexpr int kTerms = S::kBytes / sizeof(Element);
  static constexpr int kStrip = least(S::kColumns, 64);
  using Left = Swizzled<S::kRows, S::kBytes / kPackBytes>;
  using Right = std::conditional_t<kByTerms, Swizzled<kTerms, kStrip / 8>,
                                   Swizzled<S::kColumns, S::kBytes / kPackBytes>>;

  LASTBIT_DEVICE Loader(const Product& p, const Tile& tile, Packable packable, char* shared)
      : packable_(packable),
        shared_(shared),
        a_(p.left(tile)),
        b_(p.right(tile)),
        terms_left_(p.sizes.depth) {}

  LASTBIT_DEVICE uint32_t address() const {
    return static_cast<uint32_t>(__cvta_generic_to_shared(shared_));
  }

  /// Closes one group of copies, which is empty once the terms have run out.
  LASTBIT_DEVICE void fill_next() {
    if (terms_left_ > 0) {
      fill_by_lines<Left>(stage_, a_, packable_.a);
      if constexpr (kByTerms) {
#pragma unroll
        for (int first = 0; first < S::kColumns; first += kStrip) {
          Right::template copy<S::kThreads>(address() + stage_ + S::kRightAt + first * S::kBytes,
                                            b_.data + first * kSize, b_.term_step, terms_left_,
                                            (b_.lines - first) * kSize);
        }
      } else {
        fill_by_lines<Right>(stage_ + S::kRightAt, b_, packable_.b);
      }
    }
    close_copy_group();
    a_.data += kTerms * a_.term_step;
    b_.data += kTerms * b_.term_step;
    terms_left_ -= kTerms;
    stage_ = S::after(stage_);
  }

 private:
  static constexpr int64_t kSize = sizeof(Element);

  template <class Array>
  LASTBIT_DEVICE void fill_by_lines(int at, const Operand& from, bool packable) const {
    if (!kGathers || packable) {
      Array::template copy<S::kThreads>(address() + at, from.data, from.line_step, from.lines,
                                        terms_left_ * kSize);
    } else {
      Array::template gather<S::kThreads, Element>(shared_ + at, from, terms_left_);
    }
  }

  Packable packable_;
  char* shared_;
  Operand a_;
  Operand b_;
  int64_t terms_left_;
  int stage_ = 0;
};

/// A warp's sums as the tensor cores hold them: in blocks of 16 rows by 8 columns, of which each
/// lane has two pairs of neighbours.
template <class S, int kDown, int kAcross>
struct WarpSums {
  int row;
  int column;
  Pack<4> blocks[kDown][kAcross] = {};

  LASTBIT_DEVICE void start(const Product& p, const Tile& tile, char* shared) {
    if (!p.args.accumulator.present()) return;
    const Kept kept{reinterpret_cast<float*>(shared)};
    kept.start(p, tile);
    for_each_pair(kept, [](const float2& pair, float& first, float& second) {
      first = pair.x, second = pair.y;
    });
    __syncthreads();
  }

  LASTBIT_DEVICE void finish(const Product& p, const Tile& tile, char* shared) {
    const Kept kept{reinterpret_cast<float*>(shared)};
    await_copy_groups<0>();
    __syncthreads();
    for_each_pair(kept, [](float2& pair, float first, float second) { pair = {first, second}; });
    kept.finish(p, tile);
  }

 private:
  using Kept = Sums<S::kRows, S::kColumns>;

  template <class Body>
  LASTBIT_DEVICE void for_each_pair(const Kept& kept, const Body& body) {
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) {
#pragma unroll
      for (int j = 0; j < kAcross; ++j) {
        float& pair = kept(row + 8 * i + lane_index() / 4, column + 8 * j + lane_index() % 4 * 2);
        Pack<4>& block = blocks[i / 2][j];
        body(reinterpret_cast<float2&>(pair), block[i % 2 * 2], block[i % 2 * 2 + 1]);
      }
    }
  }
};

/// For large products on Hopper. False, with nothing queued, for one that it does not suit.
bool launch_on_warpgroups(Queue& queue, const Product& p);

}  // namespace lastbit::detail::gpu
