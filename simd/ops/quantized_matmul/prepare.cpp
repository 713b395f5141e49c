// Turns rows of activations into the records that the inner loops read.

#include <algorithm>
#include <cstring>

#include "simd/memory/shuffles.hpp"
#include "simd/ops/quantized_matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

/// The activations that are prepared together.
constexpr int64_t kPiece = 512;
constexpr int64_t kMostBlocks = kPiece / 32;
constexpr int64_t kMostGroups = kPiece / 16;

/// Replaces `count` vectors by as many numbers, each of which joins the lanes of one. Doing them
/// together takes a third of the shuffles. It reads up to two vectors past them.
template <class Join>
HWY_INLINE void join_lanes(int32_t* values, int64_t count, const Join& join) {
  for (int64_t size = count * lanes(); size > count; size /= 2) {
    for (int64_t i = 0; i < size; i += pair_lanes()) {
      const VI low = hn::LoadU(di, values + i);
      const VI high = hn::LoadU(di, values + i + lanes());
      const VI joined = join(hn::ConcatEven(di, high, low), hn::ConcatOdd(di, high, low));
      hn::StoreU(joined, di, values + i / 2);
    }
  }
}

template <int kTerms, int kGroup>
HWY_NOINLINE void round_piece(const float* x, int64_t blocks, bool has_minimum, int bias,
                              std::byte* records, int64_t pitch) {
  constexpr int kGroups = kTerms / kGroup;
  const stored::Record record{kTerms, kGroups, has_minimum};
  alignas(kCacheLine) int32_t joined[(kMostGroups + 2) * kMaxLanes];
  alignas(kCacheLine) float factors[kMostBlocks];
  alignas(kCacheLine) float scales[kMostBlocks];
  const auto pad = [&](int64_t count)
                       HWY_ATTR { hn::StoreU(hn::Zero(di), di, joined + count * lanes()); };

  for (int64_t block = 0; block < blocks; ++block) {
    VI largest = hn::Zero(di);
    for (int64_t i = 0; i < kTerms; i += lanes())
      largest = hn::Max(largest, bits_of(hn::Abs(hn::LoadU(df, x + block * kTerms + i))));
    hn::StoreU(largest, di, joined + block * lanes());
  }
  pad(blocks);
  join_lanes(joined, blocks, [](VI a, VI b) HWY_ATTR { return hn::Max(a, b); });
  for (int64_t i = 0; i < blocks; i += lanes()) {  // As `weights::Rounding::of`.
    const VF largest = as_float(hn::LoadU(di, joined + i));
    const VF most = splat(weights::kLargestLevel);
    const auto counts = hn::Ge(largest, splat(weights::kLeastMagnitude));
    hn::StoreU(hn::IfThenElseZero(counts, hn::Div(most, largest)), df, factors + i);
    hn::StoreU(hn::IfThenElse(hn::IsFinite(largest), hn::Div(largest, most), splat_bits(kNan32)),
               df, scales + i);
  }

  const hn::Rebind<uint8_t, DF> narrow;
  for (int64_t group = 0; group < blocks * kGroups; ++group) {
    const VF factor = splat(factors[group / kGroups]);
    auto* const levels =
        reinterpret_cast<uint8_t*>(records + group / kGroups * pitch + group % kGroups * kGroup);
    VI sum = hn::Zero(di);
    for (int64_t i = 0; i < kGroup; i += lanes()) {
      const VF shifted =
          hn::MulAdd(hn::LoadU(df, x + group * kGroup + i), factor, splat(kRoundingShift));
      hn::StoreU(hn::TruncateTo(narrow, hn::BitCast(du, shifted)), narrow, levels + i);
      sum = hn::Add(sum, bits_of(shifted));
    }
    hn::StoreU(sum, di, joined + group * lanes());
  }
  pad(blocks * kGroups);
  join_lanes(joined, blocks * kGroups, [](VI a, VI b) HWY_ATTR { return hn::Add(a, b); });

  for (int64_t block = 0; block < blocks; ++block, records += pitch) {
    std::memcpy(records + record.scale(), scales + block, 4);
    for (int group = 0; group < kGroups; ++group) {
      const int32_t sum =
          static_cast<int16_t>(joined[block * kGroups + group]);  // Drops the shift.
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
