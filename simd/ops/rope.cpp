#include "ops/rope/common.hpp"

#include <algorithm>
#include <type_traits>

#include "carver.hpp"
#include "simd/memory/grid.hpp"
#include "simd/memory/row_writer.hpp"
#include "simd/ops/rotary_tiles.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = RopeArgs;

/// One token's tables in float32, with an entry for each channel that turns.
struct Space {
  const Args& a;
  Carver<> carver;
  int64_t pairs = rotary::pairs_of(a);
  int64_t padded = round_up(pairs, kMaxPairLanes);
  float* cos = carver.take(2, padded);
  float* sin = carver.take(2, padded);
  float* given = carver.take(padded);
  std::byte* x = carver.take<std::byte>(a.x.width(), size_of(a.x.dtype));
  std::byte* y = carver.take<std::byte>(row_buffer_bytes(a.y.width() * size_of(a.y.dtype)));
};

bool reads_tables_in_place(const Args& a) {
  return a.cos.dtype == DType::f32 && a.cos.step() == 1 && a.sin.step() == 1 &&
         (a.full_width || !a.interleaved);
}

/// A row of a table as `rotate_head` reads it: where it lies, or else in `buffer`.
const float* entries_of(const Space& space, const Tensor& table, int64_t offset, float* buffer) {
  const Run row = run_at(table, offset, table.step());
  if (reads_tables_in_place(space.a)) return static_cast<const float*>(row.data);
  const bool doubles = space.a.interleaved && !space.a.full_width;
  load_floats(row, doubles ? space.given : buffer, table.width());
  for (int64_t i = 0; doubles && i < space.pairs; i += lanes()) {
    const VF entries = hn::Load(df, space.given + i);
    hn::StoreInterleaved2(entries, entries, df, buffer + 2 * i);
  }
  return buffer;
}

/// Heads whose part vectors cost little need no tiles, unless they are few and their tables need
/// preparing.
bool takes_tiles(const Args& a) {
  const bool is_f32 = a.x.dtype == DType::f32;
  const bool is_wide = rotary::pairs_of(a) >= (is_f32 ? 8 : 12);
  const bool is_cheap_alone = reads_tables_in_place(a) && !a.positions.present() &&
                              (is_f32 || a.x.width() >= 2 * kMaxPairLanes);
  const bool is_plain =
      a.x.step() == 1 && a.y.step() == 1 && is_wide && (a.x.shape[2] >= 4 || is_cheap_alone);
  return !is_plain && suits_tiles(a.x, a.y);
}

/// The dtype behind a pointer to a head or to a table.
template <DType kType, class Pointer>
constexpr DType kTypeOf = std::is_same_v<Pointer, const float*> ? DType::f32 : kType;

/// Calls body(i, get, put) for each vector of `count` elements. Those two move only what is left.
template <DType kType, class Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) {
    body(
        i, [](const auto* from) HWY_ATTR { return load<kTypeOf<kType, decltype(from)>>(from); },
        [](VF v, Raw<kType>* to) HWY_ATTR { store<kType>(v, to); });
  }
  if (const int64_t left = count - i; left > 0) {
    body(
        i,
        [&](const auto* from)
            HWY_ATTR { return load_n<kTypeOf<kType, decltype(from)>>(from, left); },
        [&](VF v, Raw<kType>* to) HWY_ATTR { store_n<kType>(v, to, left); });
  }
}

/// Dense heads that lie evenly spaced, and their tables' rows.
struct Heads {
  Grid x;
  Grid y;
  Grid cos;
  Grid sin;
  int64_t count;
};

/// Products are rounded to `kProduct`.
template <DType kType, DType kProduct>
HWY_FLATTEN void rotate(const Args& a, const Heads heads) {
  const int64_t pairs = rotary::pairs_of(a);
  const int64_t second = a.full_width ? pairs : 0;
  const int64_t width = a.x.width();
  const bool interleaved = a.interleaved;
  const VF flip = hn::OddEven(hn::Zero(df), splat_bits(kSignBit));
  const auto times = [](VF value, VF entry)
                         HWY_ATTR { return round_to<kProduct>(hn::Mul(value, entry)); };
  for (int64_t head = 0; head < heads.count; ++head) {
    const Raw<kType>* const x = heads.x.element<Raw<kType>>(head);
    Raw<kType>* const y = heads.y.element<Raw<kType>>(head);
    const float* const cos = heads.cos.element<float>(head);
    const float* const sin = heads.sin.element<float>(head);
    for (int64_t byte = 0; byte < width * size_of(kType); byte += kCacheLine) {
      prefetch(x, kPrefetchBytes + byte);
    }
    if (interleaved) {
      for_each_part<kType>(2 * pairs, [&](int64_t i, auto get, auto put) HWY_ATTR {
        const VF v = get(x + i);
        put(hn::Add(times(v, get(cos + i)),
                    times(hn::Xor(hn::Reverse2(df, v), flip), get(sin + i))),
            y + i);
      });
    } else {
      for_each_part<kType>(pairs, [&](int64_t i, auto get, auto put) HWY_ATTR {
        const VF u = get(x + i);
        const VF v = get(x + pairs + i);
        put(hn::Sub(times(u, get(cos + i)), times(v, get(sin + i))), y + i);
        put(hn::Add(times(v, get(cos + second + i)), times(u, get(sin + second + i))),
            y + pairs + i);
      });
    }
    for_each_part<kType>(width - 2 * pairs, [&](int64_t i, auto get, auto put) HWY_ATTR {
      put(get(x + 2 * pairs + i), y + 2 * pairs + i);
    });
  }
}

/// The heads [begin, end), counted through all tokens.
template <DType kType>
void rotate_range(const Space& space, int64_t begin, int64_t end, bool stream) {
  const Args& a = space.a;
  const int64_t heads = a.x.shape[2];
  const auto rotate_heads = a.round_products ? rotate<kType, kType> : rotate<kType, DType::f32>;
  const bool direct = !stream && a.x.step() == 1 && a.y.step() == 1;
  // Few heads are each taken through several tokens.
  const bool by_head =
      direct && heads < 8 && space.pairs > 0 && reads_tables_in_place(a) && !a.positions.present();
  RowWriter writer(space.y, stream);
  int64_t batch = begin / heads / a.x.shape[1];
  int64_t token = begin / heads % a.x.shape[1];
  for (int64_t place = begin / heads, tokens = 1; place * heads < end;
       place += tokens, token += tokens) {
    if (token == a.x.shape[1]) token = 0, ++batch;
    const int64_t first = std::max<int64_t>(0, begin - place * heads);
    const int64_t last = std::min(heads, end - place * heads);
    tokens = by_head && last - first == heads
                 ? std::min({kMaxPairLanes, a.x.shape[1] - token, end / heads - place})
                 : 1;
    const auto rows_of = [&](const Tensor& table, float* buffer) HWY_ATTR {
      const float* row =
          space.pairs == 0
              ? buffer
              : entries_of(space, table, rotary::table_offset(a, table, batch, token), buffer);
      return Grid{const_cast<float*>(row), DType::f32, tokens > 1 ? table.strides[1] : 0};
    };
    const Grid cos = rows_of(a.cos, space.cos);
    const Grid sin = rows_of(a.sin, space.sin);
    const auto from = [&](const Tensor& t, int64_t head) {
      return grid_at(t, offset_of(t, batch, token, head), t.strides[tokens > 1 ? 1 : 2], t.step());
    };
    if (direct && tokens == 1) {
      rotate_heads(a, {from(a.x, first), from(a.y, first), cos, sin, last - first});
      continue;
    }
    for (int64_t head = first; head < last; ++head) {
      Grid x = from(a.x, head);
      Grid y = from(a.y, head);
      if (x.step != 1) copy(x.row(0), {space.x, kType}, a.x.width()), x.data = space.x;
      y.data = writer.begin_row(y.row(0));
      rotate_heads(a, {x, y, cos, sin, tokens});
      writer.end_row(a.x.width());
    }
  }
  writer.finish();
}

}  // namespace

Scratch scratch(const Args& args) {
  if (takes_tiles(args)) return scratch_of_tiles();
  return {.per_worker = Space{args, nullptr}.carver.bytes()};
}

void run(const Args& args, const Launch& launch) {
  if (takes_tiles(args)) {
    const auto formula =
        args.round_products ? RotaryFormula::rounded_products : RotaryFormula::plain;
    return rotate_in_tiles({formula, args.x, args.y, args.cos, args.sin, rotary::pairs_of(args),
                            args.positions, args.interleaved},
                           launch);
  }
  const bool stream = args.y.data != args.x.data &&
                      args.y.width() * size_of(args.y.dtype) >= 2 * kCacheLine &&
                      launch.streams(args.y.size() * size_of(args.y.dtype));
  const auto rotate_all =
      with_dtype(args.x.dtype, []<DType kType>() HWY_ATTR { return rotate_range<kType>; });
  for_each_range(launch, args.y.rows(), 2 * args.y.width(),
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   rotate_all({args, launch.worker_scratch(worker)}, begin, end, stream);
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
