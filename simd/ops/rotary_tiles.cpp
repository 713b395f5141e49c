#include "simd/ops/rotary_tiles.hpp"

#include <algorithm>
#include <cstring>

#include "carver.hpp"
#include "simd/math/functions.hpp"
#include "simd/memory/grid.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

constexpr int64_t kArea = 2048;
constexpr int64_t kWidestHead = 512;
constexpr int64_t kMostHeads = 128;

/// Each buffer holds a tile in any dtype, and what whole vectors reach beyond it.
struct Space {
  Carver<> carver;
  float* halo = carver.take(kWidestHead / 2);  // Partners that are not used are read around `x`.
  float* x = take();
  float* y = take();
  float* cos = take();
  float* sin = take();
  float* rows = take();  // One table's, for each token.
  float* spare = take();
  float* is_second = take();  // All ones in the later element of each pair.
  float* is_kept = take();    // All ones beyond the rotary width.

  float* take() { return carver.take(kArea + kMaxPairLanes + kMaxLanes); }
};

/// Whole tokens, or some heads of one.
struct Tile {
  int64_t batch;
  int64_t token;
  int64_t tokens;
  int64_t head;
  int64_t heads;

  Box in(const Tensor& t) const {
    return {grid_at(t, offset_of(t, batch, token, head), t.strides[2], t.step()), t.strides[1]};
  }
};

struct Tiling {
  int64_t heads;
  int64_t tokens;
  int64_t across;
  int64_t down;

  explicit Tiling(const RotaryProblem& p) {
    const Tensor& x = p.x;
    const int64_t most = std::min(kArea / x.width(), kMostHeads);
    // Where tokens lie side by side, a tile takes as many as it can.
    const bool by_head = x.strides[1] == 1 || p.y.strides[1] == 1;
    tokens = std::clamp<int64_t>(by_head ? most : most / x.shape[2], 1, x.shape[1]);
    if (tokens > 8) tokens &= -8;
    heads = std::min(most / tokens, x.shape[2]);
    across = ceil_div(x.shape[2], heads);
    down = ceil_div(x.shape[1], tokens);
  }

  Tile tile(const Tensor& x, int64_t index) const {
    const int64_t head = index % across * heads;
    const int64_t token = index / across % down * tokens;
    return {index / across / down, token, std::min(tokens, x.shape[1] - token), head,
            std::min(heads, x.shape[2] - head)};
  }
};

struct Operands {
  const void* x;
  const void* cos;
  const void* sin;
  const void* is_second;
  const void* is_kept;
  void* y;
  int64_t distance;
  int64_t count;
  bool stream;
};

template <DType kType, RotaryFormula kFormula>
HWY_INLINE VF turned(VF own, VF partner, VF cos, VF sin, VF is_second) {
  constexpr bool kTame = kFormula == RotaryFormula::cast;
  constexpr DType kProduct = kFormula == RotaryFormula::plain ? DType::f32 : kType;
  if constexpr (kFormula == RotaryFormula::normalised) {
    return hn::IfNegativeThenElse(is_second, hn::MulAdd(sin, partner, hn::Mul(cos, own)),
                                  hn::MulAdd(cos, own, hn::Mul(sin, partner)));
  }
  return hn::Add(round_to<kProduct, kTame>(hn::Mul(own, cos)),
                 round_to<kProduct, kTame>(hn::Mul(partner, sin)));
}

template <DType kType, RotaryFormula kFormula>
void rotate(const Operands o) {
  using T = Raw<kType>;
  constexpr DType kTable = kFormula == RotaryFormula::cast ? DType::bf16 : DType::f32;
  const hn::Repartition<T, DF> d;
  const hn::RebindToUnsigned<decltype(d)> bits;
  const auto at = [&](const void* values, int64_t i)
                      HWY_ATTR { return hn::LoadU(d, static_cast<const T*>(values) + i); };
  const auto sign = hn::BitCast(d, hn::SignBit(bits));
  const auto* cos = static_cast<const Raw<kTable>*>(o.cos);
  const auto* sin = static_cast<const Raw<kTable>*>(o.sin);
  for (int64_t i = 0; i < o.count; i += static_cast<int64_t>(hn::Lanes(d))) {
    const auto own = at(o.x, i);
    const auto is_second = at(o.is_second, i);
    const auto partner = hn::IfVecThenElse(is_second, at(o.x, i - o.distance),
                                           hn::Xor(at(o.x, i + o.distance), sign));
    auto y = own;
    if constexpr (kType == DType::f32) {
      y = turned<kType, kFormula>(own, partner, hn::LoadU(df, cos + i), hn::LoadU(df, sin + i),
                                  is_second);
      y = canonical(hn::IfVecThenElse(at(o.is_kept, i), own, y));
    } else {
      VF a, b, partner_a, partner_b, cos_a, cos_b, sin_a, sin_b, second_a, second_b;
      unpack<kType>(own, a, b);
      unpack<kType>(partner, partner_a, partner_b);
      unpack<kType>(hn::And(is_second, sign), second_a, second_b);
      load_pair<kTable, kType>(cos + i, cos_a, cos_b);
      load_pair<kTable, kType>(sin + i, sin_a, sin_b);
      y = pack<kType, kTable == kType>(
          turned<kType, kFormula>(a, partner_a, cos_a, sin_a, second_a),
          turned<kType, kFormula>(b, partner_b, cos_b, sin_b, second_b));
      y = canonical<kType>(hn::IfVecThenElse(at(o.is_kept, i), own, y));
    }
    write(y, d, static_cast<T*>(o.y) + i, o.stream);
  }
}

/// Divides each of `heads` heads by its root mean square. `factors` is a tile to work in.
template <DType kType>
void normalise(void* tile, int64_t heads, int64_t width, float eps, float* factors) {
  auto* const x = static_cast<Raw<kType>*>(tile);
  HWY_ALIGN float scales[kMostHeads] = {};
  HWY_ALIGN float partial_sums[kMaxLanes * kMaxLanes];
  const int64_t whole = width & -lanes();
  const auto in_tail = hn::FirstN(df, static_cast<size_t>(width - whole));
  for (int64_t first = 0; first < heads; first += lanes()) {
    for (int64_t i = 0; i < lanes(); ++i) {
      const Raw<kType>* head = x + std::min(first + i, heads - 1) * width;
      const auto square = [&](int64_t c, VF sum) HWY_ATTR {
        if (c >= width) return sum;
        const VF v =
            c < whole ? load<kType>(head + c) : hn::IfThenElseZero(in_tail, load<kType>(head + c));
        return hn::MulAdd(v, v, sum);
      };
      hn::Store(dot32_lanes(width, square), df, partial_sums + i * lanes());
    }
    const VF mean = hn::Div(fold_each(partial_sums), splat(static_cast<float>(width)));
    hn::Store(hn::Add(mean, splat(eps)), df, scales + first);
  }
  apply(Function::rsqrt_ftz, scales, scales, round_up(heads, pair_lanes()));
  spread_each(scales, heads, width, factors);
  for (int64_t i = 0; i < heads * width; i += pair_lanes()) {
    VF a, b, scale_a, scale_b;
    load_pair<kType>(x + i, a, b);
    load_pair<DType::f32, kType>(factors + i, scale_a, scale_b);
    store_pair<kType>(hn::Mul(a, scale_a), hn::Mul(b, scale_b), x + i);
  }
}

class Rotator {
 public:
  Rotator(const RotaryProblem& p, const Tiling& tiling, std::byte* scratch, bool stream)
      : p_(p),
        space_{scratch},
        width_(p.x.width()),
        dtype_(p.y.dtype),
        table_dtype_(p.formula == RotaryFormula::cast ? DType::bf16 : DType::f32),
        stream_(stream) {
    // What is read but not used must still be quick to compute with.
    const int64_t area = round_up(tiling.tokens * tiling.heads * width_, pair_lanes());
    fill_zeros(space_.halo, kWidestHead / 2 + area + pair_lanes());
    for (float* buffer : {space_.cos, space_.sin, space_.spare}) fill_zeros(buffer, area);
    mark(space_.is_second, area,
         [&](int64_t c) { return p.interleaved ? c % 2 == 1 : c >= p.pairs; });
    mark(space_.is_kept, area, [&](int64_t c) { return c >= 2 * p.pairs; });
  }

  void rotate_tile(const Tile& tile) {
    const int64_t count = tile.tokens * tile.heads * width_;
    copy_box(tile.in(p_.x), dense_box(space_.x, dtype_, tile.heads, width_), tile.tokens,
             tile.heads, width_);
    const Box y = tile.in(p_.y);
    const bool direct = count % pair_lanes() == 0 && y.grid.step == 1 &&
                        (tile.heads == 1 || y.grid.row_step == width_) &&
                        (tile.tokens == 1 || y.plane_step == tile.heads * width_);
    const Operands operands{
        space_.x,
        table(p_.cos, tile, space_.cos),
        table(p_.sin, tile, space_.sin),
        space_.is_second,
        space_.is_kept,
        direct ? y.grid.data : space_.y,
        p_.interleaved ? 1 : p_.pairs,
        count,
        stream_ && direct && reinterpret_cast<uintptr_t>(y.grid.data) % kCacheLine == 0};
    with_dtype(dtype_, [&]<DType kType>() HWY_ATTR {
      using enum RotaryFormula;
      if (p_.formula == normalised) {
        normalise<kType>(space_.x, tile.tokens * tile.heads, width_, p_.eps, space_.spare);
        return rotate<kType, normalised>(operands);
      }
      if (p_.formula == cast) return rotate<DType::bf16, cast>(operands);
      p_.formula == plain ? rotate<kType, plain>(operands)
                          : rotate<kType, rounded_products>(operands);
    });
    if (direct) return;
    copy_box(dense_box(space_.y, dtype_, tile.heads, width_), y, tile.tokens, tile.heads, width_,
             stream_);
  }

 private:
  template <class Predicate>
  void mark(float* mask, int64_t count, const Predicate& holds) const {
    const Run run{mask, dtype_};
    with_dtype(dtype_, [&]<DType kType>() HWY_ATTR {
      for (int64_t c = 0; c < width_; ++c)
        std::memset((run + c).data, holds(c) ? 0xFF : 0, size_of(kType));
    });
    repeat(run, width_, count);
  }

  /// The tokens' rows of a table, in the dtype that is computed with.
  Grid rows_of(const Tensor& table, const Tile& tile) const {
    const Grid all = grid_at(table, offset_of(table, tile.batch), table.strides[1], table.step());
    const Grid rows{space_.rows, table_dtype_, table.width()};
    if (p_.positions.present()) {
      for (int64_t t = 0; t < tile.tokens; ++t) {
        copy(all.row(get_index(p_.positions, tile.batch, tile.token + t)), rows.row(t),
             table.width());
      }
    } else if (all.dtype != rows.dtype || all.step != 1 || all.row_step != rows.row_step) {
      copy_grid(all.at(tile.token), rows, tile.tokens, table.width());
    } else {
      return all.at(tile.token);
    }
    return rows;
  }

  /// A table's entry for each element of the tile: in `buffer`, unless the table is like that.
  const void* table(const Tensor& table, const Tile& tile, float* buffer) const {
    if (p_.pairs == 0) return buffer;
    Grid rows = rows_of(table, tile);
    if (p_.interleaved && rows.row_step == p_.pairs) {
      const int64_t count = tile.tokens * p_.pairs;
      for (int64_t i = 0; i < count; i += lanes()) {
        const VF entries = load_n<DType::f32>(rows.element<float>(0, i), count - i);
        hn::StoreInterleaved2(entries, entries, df, space_.spare + 2 * i);
      }
      rows = {space_.spare, DType::f32, 2 * p_.pairs};
    }
    const int64_t entries = rows.row_step;
    if (tile.heads == 1 && entries == width_ && rows.data != space_.rows &&
        rows.data != space_.spare && tile.tokens * entries % pair_lanes() == 0) {
      return rows.data;
    }
    const Box repeated{{rows.data, rows.dtype, 0}, entries};
    for (int64_t c = 0; c < 2 * p_.pairs; c += entries) {
      const Box to{Grid{buffer, rows.dtype, width_}.at(0, c), tile.heads * width_};
      copy_box(repeated, to, tile.tokens, tile.heads, entries);
    }
    return buffer;
  }

  const RotaryProblem& p_;
  const Space space_;
  const int64_t width_;
  const DType dtype_;
  const DType table_dtype_;
  const bool stream_;
};

}  // namespace

bool suits_tiles(const Tensor& x, const Tensor& y) {
  const bool awkward =
      x.width() % kMaxPairLanes != 0 || x.step() != 1 || y.step() != 1 || x.shape[2] < 8;
  return awkward && x.width() > 0 && x.width() <= kWidestHead && x.rows() >= 16;
}

void rotate_in_tiles(RotaryProblem p, const Launch& launch) {
  for (Tensor* table : {&p.cos, &p.sin}) {
    if (table->shape[0] == 1) table->strides[0] = 0;
  }
  if (p.x.shape[1] == 1 && !p.positions.present()) {
    // Each sequence has one token, so the tiles run across sequences.
    for (Tensor* t : {&p.x, &p.y, &p.cos, &p.sin}) {
      if (t->present()) *t = t->transpose(0, 1);
    }
  }
  const Tiling tiling(p);
  const bool stream = p.y.data != p.x.data && launch.streams(p.y.size() * size_of(p.y.dtype));
  for_each_range(launch, p.x.shape[0] * tiling.down * tiling.across,
                 6 * tiling.tokens * tiling.heads * p.x.width(),
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   Rotator rotator(p, tiling, launch.worker_scratch(worker), stream);
                   for (int64_t i = begin; i < end; ++i) rotator.rotate_tile(tiling.tile(p.x, i));
                   if (stream) hwy::FlushStream();
                 });
}

Scratch scratch_of_tiles() { return {.per_worker = Space{nullptr}.carver.bytes()}; }

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
