#include "simd/ops/sums/totals.hpp"

#include <algorithm>

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

struct WholeVector {
  template <DType kType = DType::f32>
  HWY_INLINE VF get(const Raw<kType>* from) const {
    return load<kType>(from);
  }
  static HWY_INLINE void set(VF v, float* to) { hn::StoreU(v, df, to); }
};

struct PartVector {
  int64_t count;

  template <DType kType = DType::f32>
  HWY_INLINE VF get(const Raw<kType>* from) const {
    return load_n<kType>(from, count);
  }
  HWY_INLINE void set(VF v, float* to) const { hn::StoreN(v, df, to, static_cast<size_t>(count)); }
};

/// Calls body(i, vector) for vectors that cover exactly `count` elements.
template <class Body>
HWY_INLINE void for_each_piece(int64_t count, const Body& body) {
  int64_t i = 0;
  for (; i + lanes() <= count; i += lanes()) body(i, WholeVector{});
  if (i < count) body(i, PartVector{count - i});
}

template <DType kType, Statistic kStatistic>
void add_to_sums(const Raw<kType>* x, int64_t count, float* sums) {
  for_each_piece(count, [&](int64_t i, auto vector) HWY_ATTR {
    prefetch(x + i);
    const VF v = vector.template get<kType>(x + i);
    const VF sum = vector.get(sums + i);
    const VF term = kStatistic == Statistic::norm1 ? hn::Abs(v) : v;
    vector.set(kStatistic == Statistic::norm2 ? hn::MulAdd(v, v, sum) : hn::Add(sum, term),
               sums + i);
  });
}

/// `WelfordRule::take`.
template <DType kType>
void add_to_moments(const Raw<kType>* x, int64_t count, float* squares, int64_t plane) {
  float* const means = squares + plane;
  float* const counts = means + plane;
  for_each_piece(count, [&](int64_t i, auto vector) HWY_ATTR {
    prefetch(x + i);
    const VF v = vector.template get<kType>(x + i);
    const VF taken = hn::Add(vector.get(counts + i), splat(1));
    const VF old = vector.get(means + i);
    const VF distance = hn::Sub(v, old);
    const VF mean = hn::Add(old, hn::Div(distance, taken));
    vector.set(hn::MulAdd(distance, hn::Sub(v, mean), vector.get(squares + i)), squares + i);
    vector.set(mean, means + i);
    vector.set(taken, counts + i);
  });
}

/// `WelfordRule::join`.
void join_moments(float* lower, const float* upper, int64_t count, int64_t plane) {
  for_each_piece(count, [&](int64_t i, auto vector) HWY_ATTR {
    const auto low = [&](int member) HWY_ATTR { return vector.get(lower + member * plane + i); };
    const auto high = [&](int member) HWY_ATTR { return vector.get(upper + member * plane + i); };
    const auto unless_empty = [&](int member, VF joined) HWY_ATTR {
      return hn::IfThenElse(hn::Eq(low(2), hn::Zero(df)), high(member),
                            hn::IfThenElse(hn::Eq(high(2), hn::Zero(df)), low(member), joined));
    };
    const VF taken = hn::Add(low(2), high(2));
    const VF distance = hn::Sub(high(1), low(1));
    const VF share = hn::Div(high(2), taken);
    const VF squares = unless_empty(0, hn::MulAdd(hn::Mul(hn::Mul(distance, distance), low(2)),
                                                  share, hn::Add(low(0), high(0))));
    const VF mean = unless_empty(1, hn::MulAdd(distance, share, low(1)));
    vector.set(squares, lower + i);
    vector.set(mean, lower + plane + i);
    vector.set(taken, lower + 2 * plane + i);
  });
}

}  // namespace

Totals::Totals(Statistic statistic, const StockOrder& order, int64_t most_rows, Carver<>& carver)
    : statistic_(statistic),
      order_(order),
      planes_(is_variance(statistic) ? 3 : 1),
      plane_(round_up(order.block_threads() * most_rows * order.accumulators, kMaxLanes)),
      slots_(carver.take(planes_, plane_)),
      fetched_(carver.take(order.block_threads() * most_rows, order.share())),
      sorted_(carver.take(order.block_threads() * most_rows, order.pack)) {}

void Totals::run(const Grid& x, int64_t rows, const RowCut& cut, int64_t block) {
  x_ = x, rows_ = rows, width_ = rows == 1 ? 1 : round_up(rows, pair_lanes());
  const int64_t threads = order_.block_threads();
  const int64_t used = threads * order_.accumulators * width_;
  for (int i = 0; i < planes_; ++i) fill_zeros(slots_ + i * plane_, round_up(used, lanes()));

  // A thread's accumulators lie `threads` apart. But where each has one member of a pack, they are
  // neighbours, as the members are, until the row's end.
  const bool like_packs = order_.pack > 1 && order_.accumulators > 1;
  const int64_t apart = like_packs ? order_.pack : 1;
  if (block == 0) take_single(0, cut.head, cut.shift, apart);
  take_body(cut, block);
  for (int64_t i = block * threads; i < cut.tail; i += order_.threads()) {
    take_single(cut.head + cut.body + i, std::min(threads, cut.tail - i), 0, apart);
  }
  for (int i = 0; like_packs && i < planes_; ++i) {
    sort_by_member({slots_ + i * plane_, DType::f32}, threads);
    std::copy_n(sorted_, used, slots_ + i * plane_);
  }

  for (int i = 1; i < order_.accumulators; ++i) join(0, i * threads, threads);
  for (int half = order_.lanes / 2; half > 0; half /= 2) {
    for (int64_t warp = 0; warp < threads; warp += order_.lanes) join(warp, warp + half, half);
  }
  for (int64_t half = threads / 2; half >= order_.lanes; half /= 2) {
    const int64_t count = order_.lanes == 1 ? half : 1;
    for (int64_t warp = 0; warp < half; warp += count * order_.lanes)
      join(warp, warp + half, count);
  }
}

void Totals::take_single(int64_t first, int64_t count, int64_t thread, int64_t apart) {
  const int64_t together = apart == 1 ? count : 1;
  for (int64_t i = 0; i < count; i += together) take(first + i, together, (thread + i) * apart);
}

void Totals::take_body(const RowCut& cut, int64_t block) {
  const int64_t threads = order_.block_threads();
  const int64_t end = cut.head + cut.body;
  // The block's part of a round is in one piece, or else in one for each accumulator.
  const int64_t piece = threads * (order_.blocks == 1 ? order_.share() : order_.pack);
  int64_t slot = 0;
  for (int64_t first = cut.head + block * piece; first < end; first += piece * order_.blocks) {
    const int64_t count = std::min(piece, end - first);
    if (order_.pack <= order_.accumulators) {
      take(first, count, slot);
      slot = (slot + piece) & (threads * order_.accumulators - 1);
      continue;
    }
    const int64_t packs = count / order_.pack;
    sort_by_member(fetch(first, count), packs);
    for (int i = 0; i < order_.pack; ++i) add({sorted_ + i * packs * width_, DType::f32}, packs, 0);
  }
}

void Totals::take(int64_t first, int64_t count, int64_t slot) {
  add(fetch(first, count), count, slot);
}

Run Totals::fetch(int64_t first, int64_t count) {
  const Grid part = x_.at(0, first);
  if (x_.step == width_ && (rows_ == 1 || (rows_ == width_ && x_.row_step == 1))) {
    return {part.data, part.dtype};
  }
  if (rows_ == 1) {
    copy(part.row(0), {fetched_, part.dtype}, count);
    return {fetched_, part.dtype};
  }
  load_rows(part.transposed(), fetched_, width_, count, rows_);
  return {fetched_, DType::f32};
}

void Totals::add(const Run& elements, int64_t count, int64_t slot) {
  float* const to = slots_ + slot * width_;
  count *= width_;
  with_dtype(elements.dtype, [&]<DType kType>() HWY_ATTR {
    const auto* x = static_cast<const Raw<kType>*>(elements.data);
    if (planes_ > 1) return add_to_moments<kType>(x, count, to, plane_);
    if (statistic_ == Statistic::norm1) return add_to_sums<kType, Statistic::norm1>(x, count, to);
    if (statistic_ == Statistic::norm2) return add_to_sums<kType, Statistic::norm2>(x, count, to);
    add_to_sums<kType, Statistic::sum>(x, count, to);
  });
}

void Totals::join(int64_t lower, int64_t upper, int64_t count) {
  float* const to = slots_ + lower * width_;
  const float* const from = slots_ + upper * width_;
  planes_ > 1 ? join_moments(to, from, count * width_, plane_)
              : add_to_sums<DType::f32, Statistic::sum>(from, count * width_, to);
}

void Totals::sort_by_member(const Run& from, int64_t threads) const {
  const int64_t pack = order_.pack;
  if (width_ == 1) {
    return copy_grid({from.data, from.dtype, pack}, {sorted_, DType::f32, 1, threads}, threads,
                     pack);
  }
  for (int64_t i = 0; i < pack; ++i) {
    copy_grid({(from + i * width_).data, from.dtype, pack * width_},
              {sorted_ + i * threads * width_, DType::f32, width_}, threads, width_);
  }
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
