// The inner loop of every quantised format.

#include "simd/memory/shuffles.hpp"
#include "simd/ops/quantized_matmul/byte_products.hpp"
#include "simd/ops/quantized_matmul/decoder.hpp"
#include "simd/ops/quantized_matmul/strips.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using stored::kPanelRows;
using stored::kTileColumns;
using stored::Pass;
using stored::Shape;

/// One row takes a panel at a time, and so reads the weights in address order.
constexpr int kPanelVectors = static_cast<int>(kPanelRows / hn::MaxLanes(DF()));

/// A strip of packed weights. Like `Expanded`, it gives the codes, scale and minimum of each group.
template <WeightFormat kFormat, int kBias>
struct Packed {
  static constexpr stored::Format kLayout = weights::format_of(kFormat);
  static constexpr bool kIsZipped = false;
  static constexpr int64_t kStepBytes = kTileColumns * kLayout.bytes / kLayout.groups();

  const uint8_t* block;
  int64_t row;

  HWY_INLINE Packed(const Pass& pass, int64_t column)
      : block(pass.panels[column / kPanelRows]), row(column & (kPanelRows - 1)) {}

  /// Unrolled, since every group keeps its bits in other places.
  template <class Body>
  HWY_INLINE void next_block(const Body& body) {
    unrolled<kLayout.groups()>(body);
    block += kPanelRows * kLayout.bytes;
  }
  template <int kStep, class Group>
  HWY_INLINE VBytes codes(Group /*group*/, int vector) const {
    return rows(vector).template codes<Group::value * kLayout.group + 4 * kStep>();
  }
  template <class Group>
  HWY_INLINE VF scale(Group /*group*/, int vector) const {
    return rows(vector).template scale<Group::value>();
  }
  template <class Group>
  HWY_INLINE VF minimum(Group /*group*/, int vector) const {
    return rows(vector).template minimum<Group::value>();
  }

 private:
  HWY_INLINE PackedRows<kFormat, kBias> rows(int vector) const {
    return {block, row + vector * lanes()};
  }
};

/// A strip of an expanded chunk: a pair of vectors for each step of a group, for its scale and for
/// any minimum. If `kZipped`, two steps have eight codes of each column together.
template <Shape kShape, bool kZipped>
struct Expanded {
  static constexpr int kSteps = kShape.group / 4;
  static constexpr int kPairs = kSteps + 1 + kShape.has_minimum;
  static constexpr bool kIsZipped = kZipped;

  float* group;

  HWY_INLINE Expanded(const Pass& pass, int64_t column)
      : group(reinterpret_cast<float*>(pass.expanded) +
              pass.terms / kShape.group * kPairs * column) {}

  template <class Body>
  HWY_INLINE void next_block(const Body& body) {
    for (int index = 0; index < kShape.groups(); ++index) {
      body(index);
      next_group();
    }
  }
  HWY_INLINE void next_group() { group += kPairs * pair_lanes(); }
  HWY_INLINE float* at(int pair, int vector) const { return group + (2 * pair + vector) * lanes(); }
  template <int kStep>
  HWY_INLINE VBytes codes(int /*group*/, int vector) const {
    return hn::BitCast(du8, hn::LoadU(df, at(kStep, vector)));
  }
  HWY_INLINE VF scale(int /*group*/, int vector) const { return hn::LoadU(df, at(kSteps, vector)); }
  HWY_INLINE VF minimum(int /*group*/, int vector) const {
    return hn::LoadU(df, at(kSteps + 1, vector));
  }
};

template <class From, class To>
HWY_NOINLINE void expand(const Pass& given) {
  const Pass pass = given;
  Requests<1> requests(pass.ahead);
  for (int64_t column = 0; column < kTileColumns; column += lanes()) {
    From from{pass, column};
    To to(pass, column - column % pair_lanes());
    to.group += column % pair_lanes();
    for (int64_t term = 0; term < pass.terms; term += From::kLayout.terms) {
      from.next_block([&](auto group) LASTBIT_INLINED {
        requests.next();
        unrolled<To::kSteps / 2>([&](auto pair) LASTBIT_INLINED {
          VBytes first = from.template codes<2 * pair>(group, 0);
          VBytes second = from.template codes<2 * pair + 1>(group, 0);
          if constexpr (To::kIsZipped) zip<uint32_t>(du8, first, second);
          hn::StoreU(hn::BitCast(df, first), df, to.at(2 * pair, 0));
          hn::StoreU(hn::BitCast(df, second), df, to.at(2 * pair + 1, 0));
        });
        hn::StoreU(from.scale(group, 0), df, to.at(To::kSteps, 0));
        if constexpr (From::kLayout.has_minimum())
          hn::StoreU(from.minimum(group, 0), df, to.at(To::kSteps + 1, 0));
        to.next_group();
      });
    }
  }
}

/// The integer dot products of one group of a strip, as dots[row * kVectors + vector].
template <Extension kExtension, Shape kShape, int kRows, int kVectors, class Source>
struct GroupDots {
  using Products = ByteProducts<kExtension, kShape.code_bits>;
  static constexpr stored::Record kRecord = kShape.record();
  static constexpr int kSteps = kShape.group / 4;

  /// Where one row's levels of a step are, to the sixteen.
  static HWY_INLINE const std::byte* levels(const std::byte* records, int row, int group,
                                            int step) {
    return records + row * kRecord.bytes() + group * kShape.group + step / 4 * 16;
  }

  template <class Group, class Dots>
  static HWY_INLINE void by_steps(const Source& source, Group group, const std::byte* records,
                                  Dots& dots) {
    constexpr int kNarrow = std::min(Products::kNarrowSteps, kSteps);
    const auto start = [&](int i) LASTBIT_INLINED {
      const std::byte* const record = records + i / kVectors * kRecord.bytes();
      return hn::Set(
          di, kShape.is_biased ? unaligned<int32_t>(record + kRecord.starts() + 4 * group) : 0);
    };
    if constexpr (kNarrow == 0)
      unrolled<kRows * kVectors>([&](int i) LASTBIT_INLINED { dots[i] = start(i); });
    with_registers<kRows * kVectors>(di, [&](auto& narrow) LASTBIT_INLINED {
      unrolled<kSteps>([&](auto step) LASTBIT_INLINED {
        constexpr int kStep = decltype(step)::value;
        unrolled<kRows * kVectors>([&](int i) LASTBIT_INLINED {
          const VBytes codes = source.template codes<kStep>(group, i % kVectors);
          const std::byte* const from = levels(records, i / kVectors, group, kStep);
          if constexpr (kNarrow == 0) {
            dots[i] = Products::template add<kStep % 4>(dots[i], codes, from);
          } else {
            narrow[i] =
                Products::template add<kStep % 4>(narrow[i], codes, from, kStep % kNarrow == 0);
            if constexpr ((kStep + 1) % kNarrow == 0)
              dots[i] = hn::Add(kStep < kNarrow ? start(i) : dots[i], Products::widened(narrow[i]));
            keep_order(kNarrow == 1 ? dots[i] : narrow[i]);
          }
        });
      });
    });
  }

  /// With i8mm a vector has two rows by two columns. Its codes are the levels themselves.
  template <class Dots>
  static HWY_INLINE void by_squares(const Source& source, int group, const std::byte* records,
                                    Dots& dots) {
    unrolled<kSteps>([&](auto step) LASTBIT_INLINED {
      constexpr int kStep = decltype(step)::value;
      unrolled<kRows / 2 * kVectors>([&](int i) LASTBIT_INLINED {
        const int row = i / kVectors * 2;
        VI& square = dots[(row + kStep % 2) * kVectors + i % kVectors];
        square = Products::add_square(square, source.template codes<kStep>(group, i % kVectors),
                                      levels(records, row + kStep / 2 % 2, group, kStep));
      });
    });
    unrolled<kRows / 2 * kVectors>([&](int i) LASTBIT_INLINED {
      const int first = i / kVectors * 2 * kVectors + i % kVectors;
      zip<uint64_t>(di, dots[first], dots[first + kVectors]);
    });
  }
};

template <Extension kExtension, Shape kShape, int kRows, int kVectors, class Source>
HWY_NOINLINE void multiply(const Pass& given) {
  using Dots = GroupDots<kExtension, kShape, kRows, kVectors, Source>;
  static constexpr stored::Record kRecord = kShape.record();
  constexpr int kCount = kRows * kVectors;
  Pass pass = given;
  if constexpr (kRows == 1) pass.ahead.bytes = Source::kStepBytes;  // The same, but a constant.
  Requests<kVectors> requests(pass.ahead);
  for_each_strip<kRows, kVectors>(pass, [&](auto& sums, int64_t column) LASTBIT_INLINED {
    Source source{pass, column};
    const std::byte* records = pass.records;
    const auto number = [&](int i, int offset) LASTBIT_INLINED {
      return splat(unaligned<float>(records + i / kVectors * kRecord.bytes() + offset));
    };
    for (int64_t term = 0; term < pass.terms; term += kShape.terms) {
      with_registers<kCount>(df, [&](auto& totals) LASTBIT_INLINED {
        unrolled<kCount>([&](int i) LASTBIT_INLINED { totals[i] = splat(-0.0F); });
        source.next_block([&](auto group) LASTBIT_INLINED {
          kRows == 1 && kShape.groups() > 1 ? requests.next_in_place() : requests.next();
          with_registers<kCount>(di, [&](auto& dots) LASTBIT_INLINED {
            if constexpr (Source::kIsZipped) {
              Dots::by_squares(source, group, records, dots);
            } else {
              Dots::by_steps(source, group, records, dots);
            }
            unrolled<kCount>([&](int i) LASTBIT_INLINED {
              const VF dot = hn::ConvertTo(df, dots[i]);
              const VF scale = source.scale(group, i % kVectors);
              totals[i] =
                  kShape.groups() == 1 ? hn::Mul(dot, scale) : hn::MulAdd(dot, scale, totals[i]);
              if constexpr (kShape.has_minimum) {
                totals[i] = hn::MulAdd(number(i, kRecord.sums() + 4 * group),
                                       source.minimum(group, i % kVectors), totals[i]);
              }
            });
          });
        });
        unrolled<kCount>([&](int i) LASTBIT_INLINED {
          sums[i] = hn::MulAdd(totals[i], number(i, kRecord.scale()), sums[i]);
        });
      });
      records += kRows * kRecord.bytes();
    }
  });
}

constexpr Shape shape_of(Extension extension, WeightFormat format) {
  const stored::Format layout = weights::format_of(format);
  const int bits = stored::code_bits(format);
  return {layout.terms, layout.group, layout.has_minimum(),
          is_vnni(extension) || (bits < 8 && extension != Extension::i8mm),
          adds_narrowly(extension) ? std::max(bits, 4) : 0};
}

template <Extension kExtension, WeightFormat kFormat>
constexpr stored::Kernels kernels_of() {
  constexpr bool kZips = kExtension == Extension::i8mm;
  constexpr Extension kStepping = kZips ? Extension::dotprod : kExtension;
  constexpr Shape kShape = shape_of(kExtension, kFormat);
  constexpr Shape kOneRow = shape_of(kStepping, kFormat);
  constexpr int kBias = kOneRow.is_biased ? stored::unsigned_bias(kFormat) : 0;
  using Chunk = Expanded<kShape, kZips>;
  return {multiply<kStepping, kOneRow, 1, kPanelVectors, Packed<kFormat, kBias>>,
          expand<Packed<kFormat, kZips ? 0 : kBias>, Chunk>,
          {multiply<kExtension, kShape, 2, 2, Chunk>, multiply<kExtension, kShape, 4, 2, Chunk>,
           multiply<kExtension, kShape, 6, 2, Chunk>},
          kBias,
          kZips};
}

}  // namespace

stored::Kernels block_kernels(WeightFormat format, const Launch& launch) {
  if constexpr (HWY_TARGET == HWY_SVE && is_built(Target::neon)) {
    // NEON's extensions take far fewer instructions, and most processors with SVE are no wider.
    if (launch.context.target == Target::best && launch.context.extension == Extension::best &&
        is_supported(Extension::dotprod) && lanes() <= 8) {
      return neon::block_kernels(format, launch);
    }
  }
  return with_extension<Extension::avx512_vnni, Extension::avx_vnni, Extension::i8mm,
                        Extension::dotprod>(launch, [&]<Extension kExtension>() HWY_ATTR {
    stored::Kernels kernels{};
    weights::with_format(format, [&]<WeightFormat kFormat>() {
      if constexpr (!weights::format_of(kFormat).is_float())
        kernels = kernels_of<kExtension, kFormat>();
    });
    return kernels;
  });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
