#include <algorithm>
#include <cmath>
#include <numeric>

#include "lastbit/convert.hpp"
#include "ops/attention_calls.hpp"

namespace lastbit::test {
namespace {

using Args = AttentionArgs;
using attention_calls::make;
using attention_calls::random_mask;

/// Rows of Q8_0 blocks whose elements have a deviation of about 1.
Array quantised(Random& random, Dims shape) {
  shape.values[3] = shape.values[3] / 32 * 34;
  const Array bytes = blank(DType::u8, shape);
  auto* const data = static_cast<uint8_t*>(bytes.data);
  for (int64_t i = 0, size = bytes.size(); i < size; ++i) {
    const bool is_exponent = i % 34 == 1;
    data[i] = static_cast<uint8_t>(is_exponent ? random.pick({0x20, 0x24, 0xA2}) : random.bits());
  }
  return bytes;
}

/// Runs of rows that follow each other, some of them padding.
Array random_rows(Random& random, int64_t batch, int64_t keys, int64_t cached) {
  std::vector<double> rows;
  const int64_t run = random.pick({0, 10, 300});
  for (int64_t i = 0, row = 0; i < batch * keys; ++i, ++row) {
    if (row >= cached || random.between(0, run) == 0) row = random.between(-3, cached - 1);
    rows.push_back(static_cast<double>(row));
  }
  return array_of(random.index_dtype(), {batch, keys}, rows);
}

Call generate(Source& source) {
  if (source.chance(0.2)) return attention_calls::in_gpu_order(source);
  const bool large = source.large;
  const bool decodes = source.chance(0.5);
  const int64_t batch = source.chance(0.7) ? 1 : source.between(1, 2);
  const int64_t key_heads = large && !decodes ? 1 : source.pick({1, 1, 2, 3, 4});
  const int64_t heads =
      key_heads * (decodes ? source.pick({1, 2, 3, 4, 5, 7, 13}) : source.between(1, 3));
  const int64_t queries = decodes ? source.between(1, 2) : source.length(large ? 70 : 12);
  const int64_t cached = source.length(large ? (decodes ? 700 : 260) : (decodes ? 150 : 80));
  const auto width = [&] {
    return source.chance(0.5) ? source.pick({32, 32, 64, large ? 96 : 16, large ? 128 : 8})
                              : source.length(large ? 150 : 40);
  };
  const bool interleaves = source.chance(0.4);
  const auto cache = [&](int64_t channels) {
    const bool is_shared = source.chance(0.2);
    const Dims shape{is_shared ? 1 : batch, interleaves ? cached : key_heads,
                     interleaves ? key_heads : cached, channels};
    Tensor rows = channels % 32 == 0 && source.chance(0.3) ? source.keep(quantised(source, shape))
                                                           : source.values(source.dtype(), shape);
    if (interleaves) rows = rows.transpose(1, 2);
    return is_shared ? rows.select(0, 0).unsqueeze(0, batch) : rows;
  };
  const int64_t depth = width();
  Args args{source.values(source.dtype(), {batch, heads, queries, depth},
                          source.pick({1.0F, 1.0F, 30.0F})),
            cache(depth), cache(source.chance(0.6) ? depth : width())};
  int64_t keys = cached;
  if (source.chance(0.25)) {
    keys = source.length(cached + 30);
    args.key_rows = source.keep(random_rows(source, batch, keys, cached));
  }
  if (source.chance(0.5)) {
    const Dims shape{source.pick({int64_t{1}, batch}), source.pick({int64_t{1}, int64_t{1}, heads}),
                     source.pick({int64_t{1}, queries, queries}), keys};
    const DType dtype = source.chance(0.3) ? DType::boolean : source.dtype();
    args.mask = dtype != DType::boolean && source.chance(0.15)
                    ? source.values(dtype, shape)
                    : source.keep(random_mask(source, dtype, shape, source.pick({1, 20, 200}),
                                              source.pick({0.0F, 2.0F})));
  }
  if (source.chance(0.15)) args.slopes = source.values(source.dtype(), {heads}, 0.1F);
  if (source.chance(0.2)) args.sinks = source.values(source.dtype(), {heads}, 3);
  if (source.chance(0.3)) args.scale = source.uniform(-0.2, 1);
  if (source.chance(0.15)) args.soft_cap = source.uniform(0.5, 50);
  if (source.chance(0.25))
    args.window = source.chance(0.1) ? INT64_MAX : source.between(1, keys + 1);
  args.causal = source.chance(0.5);
  args.offset =
      source.pick({int64_t{0}, keys - queries, keys - queries, source.between(-9, keys + 9)});
  Call call = make(args, source.chance(0.7) ? DType::f32 : source.dtype());
  if (source.chance(0.5)) call.at<Args>().logsumexp = {};
  return call;
}
LASTBIT_SWEEP(attention, generate, 500, 30);

double element(const Tensor& cache, int64_t b, int64_t g, int64_t row, int64_t channel) {
  if (cache.dtype != DType::u8) return value_at(cache, {b, g, row, channel});
  const auto byte = [&](int64_t i) {
    return static_cast<int>(value_at(cache, {b, g, row, channel / 32 * 34 + i}));
  };
  return double{f16_to_float(static_cast<uint16_t>(byte(0) + 256 * byte(1)))} *
         static_cast<int8_t>(byte(2 + channel % 32));
}

/// The textbook's formula in float64, for a mask that has all its axes.
void check_against_float64(const Args& a) {
  Sample result = result_of(make(a, DType::f32));
  const Tensor& y = result.output("y");
  std::vector<double> expected;
  std::vector<double> logarithms;
  for (int64_t i = 0; i < y.rows(); ++i) {
    const int64_t m = i % y.shape[2];
    const int64_t h = i / y.shape[2] % y.shape[1];
    const int64_t b = i / y.shape[2] / y.shape[1];
    const int64_t g = h * a.k.shape[1] / y.shape[1];
    double total = a.sinks.present() ? std::exp(value_at(a.sinks, h)) : 0;
    std::vector<double> sums(static_cast<size_t>(y.width()));
    for (int64_t n = 0; n < (a.key_rows.present() ? a.key_rows.width() : a.k.shape[2]); ++n) {
      const auto row =
          a.key_rows.present() ? static_cast<int64_t>(value_at(a.key_rows, {b, n})) : n;
      const int64_t distance = std::abs(n - m - a.offset);
      if (row < 0 || (a.causal && n > m + a.offset) || (a.window && distance >= *a.window))
        continue;
      double bias = a.slopes.present() ? -static_cast<double>(distance) : 0;
      if (a.mask.present()) {
        const double entry = value_at(a.mask, {b, h, m, n});
        bias = a.mask.dtype != DType::boolean ? entry : (entry != 0 ? bias : -HUGE_VAL);
      }
      double x = 0;
      for (int64_t d = 0; d < a.q.width(); ++d) {
        x += value_at(a.q, {b, h, m, d}) * element(a.k, b, g, row, d);
      }
      x *= a.scale.value_or(1 / std::sqrt(a.q.width()));
      if (a.soft_cap) x = *a.soft_cap * std::tanh(x / *a.soft_cap);
      const double weight = std::exp(x + bias * (a.slopes.present() ? value_at(a.slopes, h) : 1));
      total += weight;
      int64_t e = 0;
      for (double& sum : sums) sum += weight * element(a.v, b, g, row, e++);
    }
    for (const double sum : sums) expected.push_back(sum / total);
    logarithms.push_back(std::log(total));
  }
  CHECK_OK(closeness_fault(y, expected, 0, 4e-6));
  CHECK_OK(closeness_fault(result.output("logsumexp"), logarithms, 0, 4e-6));
}

TEST_CASE("attention: each option is near the float64 formula") {
  Random random(1);
  const Array q = normal(random, DType::f32, {2, 6, 5, 32});
  const Array k = normal(random, DType::f16, {2, 2, 70, 32});
  const Array v = normal(random, DType::bf16, {2, 2, 70, 20});
  const Array added = random_mask(random, DType::f16, {2, 6, 5, 70}, 1, 2);
  const Array shown = random_mask(random, DType::boolean, {2, 6, 5, 70}, 1, 0);
  const Array per_head = uniform(random, DType::f32, {6}, 0.01, 1);
  const Array rows = random_rows(random, 2, 90, 70);
  check_against_float64({q, k, v});
  check_against_float64({q, quantised(random, k.dims()), quantised(random, {2, 2, 70, 64})});
  check_against_float64({.q = q, .k = k, .v = v, .scale = 0.3, .causal = true});
  check_against_float64({.q = q, .k = k, .v = v, .causal = true, .offset = 65, .window = 9});
  check_against_float64({.q = q, .k = k, .v = v, .offset = 30, .window = 9});
  check_against_float64(
      {.q = q, .k = k, .v = v, .mask = added, .sinks = per_head, .soft_cap = 1.5});
  check_against_float64({.q = q, .k = k, .v = v, .mask = added, .slopes = per_head});
  check_against_float64({.q = q, .k = k, .v = v, .mask = shown, .slopes = per_head, .offset = 20});
  check_against_float64({.q = q, .k = k, .v = v, .key_rows = rows, .causal = true, .offset = 85});
}

TEST_CASE("attention: many small weights beside a large one all count in the denominator") {
  const int64_t keys = 20000;
  const Array k = full(DType::f32, {1, 1, keys, 1}, -17);
  set_value(k, 0, 0);
  Sample result = result_of(make({full(DType::f32, {1, 1, 1, 1}, 1), k, k}));
  CHECK_OK(closeness_fault(result.output("logsumexp"), {std::log1p((keys - 1) * std::exp(-17))},
                           0.02, 0));
}

/// A causal prompt and its result, which other calls must repeat.
struct Prompt {
  static constexpr int64_t kTokens = 150;
  Random random{2};
  Array q = normal(random, DType::f32, {1, 6, kTokens, 32}, 3);
  Array k = normal(random, DType::f16, {1, 2, kTokens, 32});
  Array v = normal(random, DType::f16, {1, 2, kTokens, 48});
  Sample result = result_of(make({.q = q, .k = k, .v = v, .causal = true}));

  /// `args` has the queries from `first` on.
  void check_repeated_by(const Args& args, int64_t first = 0) {
    for (const char* name : {"y", "logsumexp"}) {
      CHECK_OK(golden_fault(make(args), name,
                            result.output(name).slice(2, first, first + args.q.shape[2])));
    }
  }

  /// A larger cache of NaNs and infinities, with token t in row `rows[t]`.
  Array scattered(const Tensor& cache, const std::vector<int64_t>& rows, int64_t length) {
    const Array all = blank(cache.dtype, {1, 2, length, cache.width()});
    for (int64_t i = 0; i < all.size(); ++i)
      set_value(all, i, random.pick<double>({NAN, HUGE_VAL, 1}));
    int64_t t = 0;
    for (const int64_t row : rows) copy_bits(cache.select(2, t++), all.select(2, row));
    return all;
  }
};

TEST_CASE_FIXTURE(Prompt,
                  "attention: decoding steps and pieces have the bits of the whole prompt") {
  for (const auto& [first, end] :
       {std::pair{0, 1}, {63, 64}, {64, 65}, {149, 150}, {37, 41}, {60, 133}}) {
    check_repeated_by({.q = q.slice(2, first, end),
                       .k = k.slice(2, 0, end),
                       .v = v.slice(2, 0, end),
                       .causal = true,
                       .offset = first},
                      first);
  }
}

TEST_CASE_FIXTURE(Prompt, "attention: padding and gaps change no bit, whatever they hold") {
  std::vector<int64_t> rows;
  for (int64_t row = 71; std::ssize(rows) < kTokens;
       row += random.chance(0.05) ? random.between(2, 90) : 1) {
    rows.push_back(row);
  }
  const int64_t length = rows.back() + 70;
  const Array keys = scattered(k, rows, length);
  const Array values = scattered(v, rows, length);
  for (const DType dtype : {DType::boolean, DType::f16}) {
    const bool adds = dtype != DType::boolean;
    const Array mask = full(dtype, {1, 1, kTokens, length}, adds ? -HUGE_VAL : 0);
    for (int64_t m = 0; m < kTokens; ++m) {
      for (const int64_t row : std::span(rows).first(static_cast<size_t>(m + 1))) {
        set_value(mask, m * length + row, adds ? 0 : 1);
      }
    }
    check_repeated_by({.q = q, .k = keys, .v = values, .mask = mask});
    check_repeated_by(
        {.q = q.slice(2, 140, 141), .k = keys, .v = values, .mask = mask.slice(2, 140, 141)}, 140);
  }
}

TEST_CASE_FIXTURE(Prompt,
                  "attention: a list of rows restores the order of a ring or a shuffled cache") {
  std::vector<int64_t> ring(kTokens);
  std::vector<int64_t> shuffled(kTokens);
  for (size_t t = 0; t < kTokens; ++t) {
    ring[t] = static_cast<int64_t>(t + 120) % 211;
    shuffled[t] = static_cast<int64_t>(t * 89) % 211;
  }
  for (std::vector<int64_t> rows : {ring, shuffled}) {
    const Array keys = scattered(k, rows, 211);
    const Array values = scattered(v, rows, 211);
    rows.insert(rows.begin(), 5, -1);
    const Array list = indices_of(rows);
    check_repeated_by({.q = q,
                       .k = keys,
                       .v = values,
                       .key_rows = list.unsqueeze(0),
                       .causal = true,
                       .offset = 5});
  }
}

TEST_CASE_FIXTURE(Prompt, "attention: a NaN or an infinity reaches only the queries that see it") {
  set_value(v.select(2, 100), 3, HUGE_VAL);
  set_value(v.select(2, 101), 48, NAN);
  set_value(k.select(2, 102), 0, NAN);
  set_value(q.select(2, 103), 0, NAN);
  const Call call = make({.q = q, .k = k, .v = v, .causal = true});
  for (const Setting& setting : backend_settings()) {
    Sample spoilt = result_of(call, setting);
    const Tensor& y = spoilt.output("y");
    CHECK_BITS(y.slice(2, 0, 100), result.output("y").slice(2, 0, 100));
    CHECK(value_at(y, {0, 0, 100, 3}) == HUGE_VAL);
    CHECK_BITS(y.slice(1, 0, 3).select(2, 102), full(DType::f32, {1, 3, 48}, kStoredNan));
    CHECK_BITS(y.slice(1, 3, 6).slice(3, 1, 48), result.output("y").slice(1, 3, 6).slice(3, 1, 48));
  }
}

TEST_CASE("attention: a query that sees no key gives zeros") {
  const Array x = full(DType::f32, {1, 1, 2, 4}, NAN);
  const Array mask = full(DType::f32, {1, 1, 1, 2}, -HUGE_VAL);
  const Array rows = array_of(DType::i32, {1, 2}, {-1, -7});
  const Array zeros = full(DType::f32, x.dims(), 0);
  for (const Args& args : {Args{.q = x, .k = x, .v = x, .mask = mask}, Args{x, x, x, rows},
                           Args{.q = x, .k = x, .v = x, .causal = true, .offset = -2},
                           Args{x, x.slice(2, 0, 0), x.slice(2, 0, 0)}}) {
    CHECK_OK(golden_fault(make(args), "y", zeros));
    CHECK_OK(golden_fault(make(args), "logsumexp", full(DType::f32, {1, 1, 2}, -HUGE_VAL)));
  }
}

TEST_CASE("attention: scratch space grows no faster than the keys") {
  for (const Setting& setting : backend_settings()) {
    const Tensor x = Tensor::contiguous(nullptr, DType::f16, {1, 8, 16384, 64});
    size_t bytes = 0;
    CHECK_OK(scratch_size(make({x, x, x}).at<Args>(), setting.context, bytes));
    CHECK(bytes <= 400 * 16384 + 200000);
  }
}

TEST_CASE("attention: bad input") {
  const Array q = full(DType::f32, {1, 4, 2, 32}, 1);
  const Array k = full(DType::f16, {1, 2, 5, 32}, 1);
  const Array y = blank(DType::f32, q.dims());
  const Array bytes = full(DType::u8, {1, 2, 5, 68}, 0);
  const Array rows = array_of(DType::i32, {1, 3}, {-4, 4, 5});
  const Array mask = full(DType::boolean, {1, 1, 2, 5}, 1);
  const auto changed = [&](const auto& change) {
    Args args{.q = q, .k = k, .v = k, .y = y};
    change(args);
    return args;
  };
  CHECK_REFUSED(changed([&](Args& a) { a.k = k.slice(3, 0, 8); }),
                {"k: expected shape", "got [1, 2, 5, 8]"});
  CHECK_REFUSED(changed([&](Args& a) { a.v = k.slice(2, 0, 4); }),
                {"v: expected shape", "got [1, 2, 4, 32]"});
  CHECK_REFUSED(changed([&](Args& a) { a.q = q.slice(1, 0, 3); }),
                {"k: expected a number of heads that divides the 3 of q, got 2"});
  CHECK_REFUSED(changed([&](Args& a) { a.v = bytes.slice(3, 0, 33); }),
                {"v: expected rows of whole Q8_0 blocks", "got 33"});
  CHECK_REFUSED(changed([&](Args& a) { a.k = bytes; }),
                {"k: expected shape", "[1, 2, 5, 34], got [1, 2, 5, 68]"});
  CHECK_REFUSED(changed([&](Args& a) { a.q = q.slice(3, 0, 8), a.k = bytes; }),
                {"q: expected a multiple of 32 channels", "got 8"});
  CHECK_REFUSED(changed([&](Args& a) { a.key_rows = rows; }),
                {"key_rows: expected values of at most 4, got 5 at index 2"});
  CHECK_REFUSED(changed([&](Args& a) { a.key_rows = rows.slice(1, 0, 2), a.mask = mask; }),
                {"mask: expected shape", "[1, 1, 2, 2], got [1, 1, 2, 5]"});
  CHECK_REFUSED(changed([&](Args& a) { a.mask = bytes; }), {"mask: expected", "got u8"},
                Code::invalid_dtype);
  CHECK_REFUSED(changed([](Args& a) { a.window = 0; }), {"window: expected at least 1, got 0"});
  CHECK_REFUSED(changed([](Args& a) { a.offset = INT64_MIN; }),
                {"offset: expected a size of at most"});
  CHECK_REFUSED(changed([](Args& a) { a.soft_cap = 0; }),
                {"soft_cap: expected a positive", "got 0"});
  CHECK_REFUSED(changed([](Args& a) { a.soft_cap = 1e-40; }),
                {"soft_cap: expected one that leaves"});
  CHECK_REFUSED(changed([](Args& a) { a.scale = NAN; }), {"scale: expected a finite float32"});
}

}  // namespace
}  // namespace lastbit::test
