// Turns rows of activations into the records that the inner loops read.

#include <algorithm>
#include <cstring>

#include "simd/memory/shuffles.hpp"
#include "simd/ops/quantized_matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// The activations that are prepared together.
constexpr int64_t kPiece = 1024;

/// In two loops, whose turns are short enough for the processor to overlap several.
template <int kTerms, int kGroup>
HWY_NOINLINE void round_piece(const float* x, int64_t blocks, bool has_minimum, int bias,
                              std::byte* records, int64_t pitch) {
  const stored::Record record{kTerms, kTerms / kGroup, has_minimum};
  weights::Rounding roundings[kPiece / kTerms];
  for (int64_t block = 0; block < blocks; ++block) {
    VI largest = hn::Zero(di);
    for (int64_t i = 0; i < kTerms; i += lanes()) {
      const float* const from = x + block * kTerms + i;
      prefetch(from);
      largest = hn::Max(largest, bits_of(hn::Abs(hn::LoadU(df, from))));
    }
    roundings[block] = weights::Rounding::of(static_cast<uint32_t>(hn::ReduceMax(di, largest)));
  }
  const hn::Rebind<uint8_t, DF> narrow;
  for (int64_t block = 0; block < blocks; ++block, records += pitch) {
    const VF factor = splat(roundings[block].factor);
    std::memcpy(records + record.scale(), &roundings[block].scale, 4);
    for (int64_t group = 0; group < record.groups; ++group, x += kGroup) {
      auto* const levels = reinterpret_cast<uint8_t*>(records + group * kGroup);
      VI sums = hn::Zero(di);
      for (int64_t i = 0; i < kGroup; i += lanes()) {
        const VI shifted = bits_of(hn::MulAdd(hn::LoadU(df, x + i), factor, splat(kRoundingShift)));
        hn::StoreU(hn::TruncateTo(narrow, hn::BitCast(du, shifted)), narrow, levels + i);
        sums = hn::Add(sums, shifted);
      }
      // The low 16 bits are free of the shift.
      const int32_t sum = static_cast<int16_t>(hn::ReduceSum(di, sums));
      const int32_t start = -bias * sum;
      const auto as_real = static_cast<float>(sum);
      std::memcpy(records + record.starts() + 4 * group, &start, 4);
      if (has_minimum) std::memcpy(records + record.sums() + 4 * group, &as_real, 4);
    }
  }
}

}  // namespace

void prepare_row(const Run& x, int64_t terms, const stored::Format& format, int bias,
                 std::byte* records, int64_t pitch) {
  const auto round = format.terms == 32   ? round_piece<32, 32>
                     : format.group == 32 ? round_piece<256, 32>
                                          : round_piece<256, 16>;
  alignas(kCacheLine) float widened[kPiece];
  for (int64_t first = 0; first < terms; first += kPiece) {
    const int64_t count = std::min(kPiece, terms - first);
    const Run piece = x + first;
    const auto* values = static_cast<const float*>(piece.data);
    if (x.dtype != DType::f32 || x.step != 1 || count % stored::kFloatRun != 0) {
      load_floats(piece, widened, count);
      values = widened;
    }
    if (format.is_float()) {
      for (int64_t i = 0; i < count; i += stored::kFloatRun, records += pitch)
        std::memcpy(records, values + i, sizeof(float) * stored::kFloatRun);
    } else {
      round(values, count / format.terms, format.has_minimum(), bias, records, pitch);
      records += count / format.terms * pitch;
    }
  }
}

void zip_records(std::byte* records, int64_t count, const stored::Record& record) {
  const hn::FixedTag<uint8_t, 16> d;
  for (int64_t i = 0; i < count; i += 2) {
    auto* const first = reinterpret_cast<uint8_t*>(records + i * record.bytes());
    uint8_t* const second = first + record.bytes();
    for (int term = 0; term < record.terms; term += 16) {
      auto a = hn::LoadU(d, first + term);
      auto b = hn::LoadU(d, second + term);
      zip<uint64_t>(d, a, b);
      hn::StoreU(a, d, first + term);
      hn::StoreU(b, d, second + term);
    }
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
