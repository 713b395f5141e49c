// Pools of states, as a server keeps them. A served call must equal plain calls, one for each
// sequence or draft, which the operations' own tests pin.

#include "ops/scan_calls.hpp"

namespace lastbit::test {
namespace {

constexpr ScanShape kShape = {1, 9, 1, 2, 20, 17, DType::bf16};

using Pool = std::vector<Tensor>;

/// Each scan's inputs, a random pool, and the call that works in a pool.
struct Delta {
  static auto inputs(Source& source, bool variant) { return delta_inputs(source, kShape, variant); }
  static Pool pool(Source& source, const GatedDeltaRuleArgs& args, int64_t slots) {
    return {delta_state(source, args, slots, false)};
  }
  static void place(GatedDeltaRuleArgs& args, const Pool& pool) {
    args.initial_state = args.final_state = pool[0];
  }
};

struct Selective {
  static auto inputs(Source& source, bool /*variant*/) { return selective_inputs(source, kShape); }
  static Pool pool(Source& source, const SelectiveScanArgs& /*args*/, int64_t slots) {
    return {source.keep(
        normal(source, DType::f32, {slots, kShape.heads, kShape.value_width, kShape.key_width}))};
  }
  static void place(SelectiveScanArgs& args, const Pool& pool) {
    args.initial_state = args.final_state = pool[0];
  }
};

struct Mamba3 {
  static auto inputs(Source& source, bool /*variant*/) { return mamba_inputs(source, kShape); }
  static Pool pool(Source& source, const Mamba3SisoArgs& args, int64_t slots) {
    const Mamba3State state = mamba_state(source, args, slots, StateForm::stream);
    return {state.angle, state.ssm, state.k, state.v, state.gamma};
  }
  static void place(Mamba3SisoArgs& args, const Pool& pool) {
    args.initial_state = args.final_state = {pool[0], pool[1], pool[2], pool[3], pool[4]};
  }
};

/// A served call, and what plain calls make of a copy of its pool.
template <class Scan>
struct Trial {
  Source source;
  decltype(Scan::inputs(source, false)) served;
  decltype(served) plain;
  Pool pool;
  Pool expected;

  explicit Trial(uint64_t seed)
      : source(seed, false),
        served(with_y(source, Scan::inputs(source, seed % 2 == 1))),
        plain(with_y(source, served)),
        pool(Scan::pool(source, served, 8)) {
    for (const Tensor& part : pool) expected.push_back(source.keep(copy_of(part)));
    copy_bits(full(plain.y.dtype, plain.y.dims(), 0), plain.y);
    Scan::place(served, pool);
  }

  Tensor indices(const Dims& shape, const std::vector<double>& values) {
    return source.keep(array_of(DType::i32, shape, values));
  }

  /// The tokens [begin, end) lead from one slot, or from zeros if it is negative, to another.
  void expect(int64_t begin, int64_t end, int64_t from, int64_t to) {
    Pool state;
    for (const Tensor& part : expected) {
      state.push_back(part.slice(0, to, to + 1));
      const Array zeros = full(part.dtype, state.back().dims(), 0);
      copy_bits(from < 0 ? Tensor(zeros) : part.slice(0, from, from + 1), state.back());
    }
    auto part = part_of(plain, 0, begin, end);
    Scan::place(part, state);
    CHECK_OK(call_of(part).run(reference_setting().context));
  }

  void check() {
    auto whole = plain;
    Scan::place(whole, expected);
    for (const Setting& setting : backend_settings()) {
      INFO(setting.name);
      CHECK_OK(outputs_fault(result_of(call_of(served), setting).call, call_of(whole)));
    }
  }
};

TEST_CASE_TEMPLATE("serving: a packed prefill into a pool", Scan, Delta, Selective, Mamba3) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Trial<Scan> trial(seed);
    trial.served.cu_seqlens = trial.indices({6}, {0, 4, 5, 7, 8, 9});
    trial.served.state_indices = trial.indices({5}, {5, -1, 2, 0, 7});
    trial.served.has_initial_state = trial.indices({5}, {1, 1, 0, 1, 1});
    trial.served.pad_slot = 0;
    trial.expect(0, 1, 5, 5);
    trial.expect(1, 4, 5, 5);
    trial.expect(5, 7, -1, 2);
    trial.expect(8, 9, 7, 7);
    trial.check();
  }
}

TEST_CASE_TEMPLATE("serving: drafts go on from the last accepted one", Scan, Delta, Selective,
                   Mamba3) {
  for (uint64_t seed = 0; seed < 6; ++seed) {
    Trial<Scan> trial(seed);
    trial.served.cu_seqlens = trial.indices({4}, {0, 4, 7, 9});
    trial.served.state_indices = trial.indices({3, 4}, {3, 1, 6, 0, -1, -1, -1, -1, 2, 4, 7, 5});
    trial.served.num_accepted = trial.indices({3}, {3, 0, 4});
    trial.expect(0, 1, 6, 3);
    trial.expect(1, 2, 3, 1);
    trial.expect(2, 3, 1, 6);
    trial.expect(3, 4, 6, 0);
    trial.expect(7, 8, 5, 2);
    trial.expect(8, 9, 2, 4);
    trial.check();
  }
}

TEST_CASE_TEMPLATE("serving: bad slots and counts change no state", Scan, Delta, Selective,
                   Mamba3) {
  Trial<Scan> trial(0);
  auto args = part_of(trial.served, 0, 0, 3);
  args.cu_seqlens = trial.indices({3}, {0, 1, 3});
  const auto with = [&](const std::vector<double>& slots, const std::vector<double>& accepted) {
    args.state_indices = trial.indices({2, std::ssize(slots) / 2}, slots);
    args.num_accepted = trial.indices({std::ssize(accepted)}, accepted);
    return args;
  };
  CHECK_REFUSED(with({0, 1, 2, 3}, {1, 3}), {"num_accepted: expected 1 to 2, got 3 in sequence 1"});
  CHECK_REFUSED(with({0, 1, 2, 3}, {1, 0}), {"num_accepted: expected 1 to 2, got 0"});
  CHECK_REFUSED(with({0, 1, 2, 3}, {1}), {"num_accepted: expected shape [2], got [1]"});
  CHECK_REFUSED(with({0, 1, 2, 8}, {1, 1}), {"state_indices: expected slots below 8, got 8"});
  CHECK_REFUSED(with({0, 1, 2, 1}, {1, 1}),
                {"state_indices: expected distinct slots, got 1 again"});
  CHECK_REFUSED(with({0, 1, 2, -1}, {1, 1}), {"state_indices: expected a slot for each token"});
  CHECK_REFUSED(with({0, 1}, {1, 1}), {"state_indices: expected room for 2 tokens", "room for 1"});
  args.state_indices = {};
  CHECK_REFUSED(args, {"state_indices: expected a tensor, since num_accepted"});
}

/// Each output's digits are the four inputs that it saw.
CausalConv1dArgs digits(Source& source, const std::vector<double>& x, const Tensor& pool) {
  const Dims shape = {1, std::ssize(x), 1};
  return {.x = source.keep(array_of(DType::f32, shape, x)),
          .weight = source.keep(array_of(DType::f32, {4, 1}, {1000, 100, 10, 1})),
          .initial_state = pool,
          .y = source.keep(blank(DType::f32, shape)),
          .final_state = pool,
          .activation = Activation::identity};
}

void check_output(const CausalConv1dArgs& args, const char* name,
                  const std::vector<double>& values) {
  Call call = call_of(args);
  CHECK_OK(golden_fault(call, name, array_of(DType::f32, call.output(name)->dims(), values)));
}

TEST_CASE("serving: a convolution's reused slot starts fresh") {
  Source source(0, false);
  const Array pool = array_of(DType::f32, {3, 1, 3}, {9, 9, 9, 7, 7, 7, 1, 2, 3});
  CausalConv1dArgs args = digits(source, {4, 5, 6}, pool);
  args.cu_seqlens = source.keep(indices_of({0, 1, 3}));
  args.state_indices = source.keep(indices_of({2, 0}));
  args.has_initial_state = source.keep(indices_of({1, 0}));
  check_output(args, "y", {1234, 5, 56});
  check_output(args, "final_state", {0, 5, 6, 7, 7, 7, 2, 3, 4});
  args.pad_slot = 0;
  check_output(args, "y", {1234, 0, 0});
  check_output(args, "final_state", {9, 9, 9, 7, 7, 7, 2, 3, 4});
}

TEST_CASE("serving: rejected drafts leave a convolution's state") {
  Source source(0, false);
  const Array pool = array_of(DType::f32, {1, 1, 5}, {1, 2, 3, 9, 9});
  const auto after = [&](int64_t accepted, const std::vector<double>& x) {
    CausalConv1dArgs args = digits(source, x, pool);
    args.state_indices = source.keep(indices_of({0}));
    args.num_accepted = source.keep(indices_of({accepted}));
    return args;
  };
  check_output(after(1, {4, 5, 6}), "y", {1234, 2345, 3456});
  CHECK_OK(causal_conv1d(after(1, {4, 5, 6})));
  CHECK_BITS(pool, array_of(DType::f32, pool.dims(), {2, 3, 4, 5, 6}));
  check_output(after(1, {7}), "y", {2347});
  check_output(after(3, {7, 8}), "y", {4567, 5678});
  CHECK_REFUSED(after(4, {7}), {"num_accepted: expected 1 to 3, got 4"});
  CHECK_REFUSED(after(1, {7, 8, 9, 1}),
                {"initial_state: expected room for 4 tokens", "room for 3"});
}

}  // namespace
}  // namespace lastbit::test
