#include "ops/rope/common.hpp"

#include <algorithm>

#include "carver.hpp"
#include "simd/ops/rotary_tiles.hpp"
#include "simd/row_writer.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using Args = RopeArgs;

/// One token's tables, with an entry for each channel that turns. A pair's first sine is negated.
struct Space {
  const Args& a;
  Carver<> carver;
  int64_t pairs = rotary::pairs_of(a);
  int64_t padded = round_up(pairs, kMaxBlock);  // Where the second half begins, if there is one.
  float* cos = carver.take(2, padded);
  float* sin = carver.take(2, padded);
  float* given = carver.take(padded);
  std::byte* x = carver.take<std::byte>(a.x.width(), size_of(a.x.dtype));
  std::byte* y = carver.take<std::byte>(row_buffer_bytes(a.y.width() * size_of(a.y.dtype)));
};

/// `sign` is 0, or the sign bit to flip in each pair's first entry.
void spread(const Space& space, const Tensor& table, int64_t offset, uint32_t sign, float* to) {
  const Run row = run_at(table, offset, table.step());
  const VF flip = splat_bits(sign);
  if (!space.a.interleaved) {
    float* const second = to + space.padded;
    load_floats(row + (space.a.full_width ? space.pairs : 0), second, space.pairs);
    if (space.a.full_width) load_floats(row, to, space.pairs);
    const float* const first = space.a.full_width ? to : second;
    for (int64_t i = 0; i < space.pairs; i += lanes()) {
      hn::Store(hn::Xor(hn::Load(df, first + i), flip), df, to + i);
    }
  } else if (space.a.full_width) {
    load_floats(row, to, 2 * space.pairs);
    for (int64_t i = 0; i < 2 * space.pairs; i += lanes()) {
      hn::Store(hn::Xor(hn::Load(df, to + i), hn::OddEven(hn::Zero(df), flip)), df, to + i);
    }
  } else {
    load_floats(row, space.given, space.pairs);
    for (int64_t i = 0; i < space.pairs; i += lanes()) {
      const VF entries = hn::Load(df, space.given + i);
      hn::StoreInterleaved2(hn::Xor(entries, flip), entries, df, to + 2 * i);
    }
  }
}

/// Calls body(i, get, put) for each vector of `count` elements. Those two move only what is left.
template <DType kType, class Body>
HWY_INLINE void for_each_part(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) {
    body(
        i, [](const Raw<kType>* from) HWY_ATTR { return load<kType>(from); },
        [](VF v, Raw<kType>* to) HWY_ATTR { store<kType>(v, to); });
  }
  if (const int64_t left = count - i; left > 0) {
    body(
        i, [&](const Raw<kType>* from) HWY_ATTR { return load_n<kType>(from, left); },
        [&](VF v, Raw<kType>* to) HWY_ATTR { store_n<kType>(v, to, left); });
  }
}

/// Products are rounded to `kProduct`.
template <DType kType, DType kProduct>
HWY_FLATTEN void rotate_head(const Space& space, const Raw<kType>* x, Raw<kType>* y) {
  const int64_t pairs = space.pairs;
  const int64_t second = space.padded;
  const float* const cos = space.cos;
  const float* const sin = space.sin;
  const auto turned = [&](VF own, VF partner, int64_t entry) HWY_ATTR {
    return hn::Add(round_to<kProduct>(hn::Mul(own, hn::Load(df, cos + entry))),
                   round_to<kProduct>(hn::Mul(partner, hn::Load(df, sin + entry))));
  };
  if (space.a.interleaved) {
    for_each_part<kType>(2 * pairs, [&](int64_t i, auto get, auto put) HWY_ATTR {
      const VF v = get(x + i);
      put(turned(v, hn::Reverse2(df, v), i), y + i);
    });
  } else {
    for_each_part<kType>(pairs, [&](int64_t i, auto get, auto put) HWY_ATTR {
      const VF u = get(x + i);
      const VF v = get(x + pairs + i);
      put(turned(u, v, i), y + i);
      put(turned(v, u, second + i), y + pairs + i);
    });
  }
  for_each_part<kType>(space.a.x.width() - 2 * pairs, [&](int64_t i, auto get, auto put) HWY_ATTR {
    put(get(x + 2 * pairs + i), y + 2 * pairs + i);
  });
}

/// The heads [begin, end), counted through all tokens.
template <DType kType>
void rotate_heads(const Space& space, int64_t begin, int64_t end, bool stream) {
  const Args& a = space.a;
  const int64_t heads = a.x.shape[2];
  const int64_t width = a.x.width();
  const auto rotate = a.round_products ? rotate_head<kType, kType> : rotate_head<kType, DType::f32>;
  RowWriter writer(space.y, stream);
  for (int64_t place = begin / heads; place * heads < end; ++place) {
    const int64_t batch = place / a.x.shape[1];
    const int64_t token = place % a.x.shape[1];
    if (space.pairs > 0) {
      spread(space, a.cos, rotary::table_offset(a, a.cos, batch, token), 0, space.cos);
      spread(space, a.sin, rotary::table_offset(a, a.sin, batch, token), kSignBit, space.sin);
    }
    const int64_t last = std::min(heads, end - place * heads);
    for (int64_t head = std::max<int64_t>(0, begin - place * heads); head < last; ++head) {
      Run x = run_at(a.x, offset_of(a.x, batch, token, head), a.x.step());
      for (int64_t byte = 0; byte < width * size_of(kType); byte += kCacheLine) {
        prefetch(x.data, kPrefetchBytes + byte);
      }
      if (x.step != 1) copy(x, {space.x, kType}, width), x.data = space.x;
      void* const y = writer.begin_row(run_at(a.y, offset_of(a.y, batch, token, head), a.y.step()));
      rotate(space, static_cast<const Raw<kType>*>(x.data), static_cast<Raw<kType>*>(y));
      writer.end_row(width);
    }
  }
  writer.finish();
}

}  // namespace

Scratch scratch(const Args& args) {
  if (suits_tiles(args.x, args.y)) return scratch_of_tiles();
  return {.per_worker = Space{args, nullptr}.carver.bytes()};
}

void run(const Args& args, const Launch& launch) {
  if (suits_tiles(args.x, args.y)) {
    const auto formula =
        args.round_products ? RotaryFormula::rounded_products : RotaryFormula::plain;
    return rotate_in_tiles({formula, args.x, args.y, args.cos, args.sin, rotary::pairs_of(args),
                            args.positions, args.interleaved},
                           launch);
  }
  const bool stream =
      args.y.data != args.x.data && launch.streams(args.y.size() * size_of(args.y.dtype));
  const auto rotate = with_dtype(
      args.x.dtype, [](auto type) HWY_ATTR { return rotate_heads<decltype(type)::value>; });
  for_each_range(launch, args.y.rows(), 2 * args.y.width(),
                 [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
                   rotate({args, launch.worker_scratch(worker)}, begin, end, stream);
                 });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
