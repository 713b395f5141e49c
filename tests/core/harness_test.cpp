// The harness must notice the faults that it is there for.

#include <cfenv>

#include "support/expect.hpp"

namespace lastbit::test {
namespace {

using Hook = void (*)(const ElementwiseArgs&, const Context&);
Hook after_run = nullptr;

/// `elementwise` followed by `after_run`.
std::string fault_with(Hook hook, bool refusing = false) {
  Operation faulty = *find_operation("elementwise");
  faulty.run = [](const void* opaque, const Context& context) {
    const auto& args = *static_cast<const ElementwiseArgs*>(opaque);
    const Status status = elementwise(args, context);
    after_run(args, context);
    return status;
  };
  after_run = hook;
  Random random(1);
  const Array x = normal(random, DType::f16, {3, 5});
  const Array y = blank(DType::f16, {3, refusing ? 4 : 5});
  Call call(faulty);
  call.at<ElementwiseArgs>() = {.x = x, .y = y};
  return refusing ? refusal_fault(call, {"y: expected"}) : agreement_fault(call, random);
}

bool has(const std::string& text, const char* words) {
  return text.find(words) != std::string::npos;
}

TEST_CASE("harness: it reports wrong bits, stray writes, missing writes and a changed mode") {
  using Args = const ElementwiseArgs&;
  CHECK_OK(fault_with([](Args, const Context&) {}));
  CHECK(has(fault_with([](Args args, const Context& context) {
              if (context.threads == 5) set_bits(args.y, 7, bits_at(args.y, 7) ^ 1);
            }),
            "y: 1 of 15 values differ\n  [1, 2]"));
  CHECK(has(fault_with([](Args args, const Context&) { set_bits(args.x, 0, 0); }),
            "around x changed"));
  CHECK(has(fault_with([](Args args, const Context&) {
              const Span page = guarded_span(args.y.data);
              page.begin[(page.end - page.begin) / 2] = std::byte{0};
            }),
            "around y changed"));
  CHECK(has(fault_with([](Args args, const Context&) { set_bits(args.y, 14, kCanary); }),
            "y[2, 4] was not written"));
  CHECK(has(fault_with([](Args, const Context&) { std::fesetround(FE_UPWARD); }),
            "floating-point mode"));
  CHECK_OK(fault_with([](Args, const Context&) {}, true));
  CHECK(has(fault_with([](Args args, const Context&) { set_bits(args.y, 0, 0); }, true),
            "was written"));
}

TEST_CASE("harness: zeros of either sign differ, and a NaN is close to nothing") {
  CHECK(has(bits_fault(full(DType::f32, {1}, 0.0), full(DType::f32, {1}, -0.0)), "0x80000000"));
  CHECK_FALSE(closeness_fault(blank(DType::f32, {1}), {0.0}, 1, 1).empty());
}

}  // namespace
}  // namespace lastbit::test
