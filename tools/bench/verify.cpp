#include "verify.hpp"

#include <algorithm>
#include <cstring>
#include <string>

namespace lastbit::bench {
namespace {

struct Expectation {
  const char* name;
  Tensor actual;    // Where the timed call writes.
  Tensor expected;  // Contiguous.
};

bool is_read(const Call& call, const Tensor& tensor) {
  return std::ranges::any_of(call.operation().tensors, [&](const TensorField& field) {
    return field.is_read() && call.tensor(field).data == tensor.data;
  });
}

/// Runs the reference on a part, into tensors of its own. The part's pure outputs become NaN, so
/// that what an earlier row left in the arena cannot pass for a result.
void expect(const Call& part, Arena& arena, std::vector<Expectation>& expectations) {
  Call reference = part;
  for (const TensorField& field : part.operation().tensors) {
    const Tensor& actual = part.tensor(field);
    if (!field.is_written() || !actual.present()) continue;
    const Tensor expected = arena.allocate(actual.dtype, actual.dims());
    const auto size = static_cast<size_t>(size_of(actual.dtype));
    const bool in_place = is_read(part, actual);
    auto* next = static_cast<std::byte*>(expected.data);
    for_each_element(actual, [&](std::byte* element) {
      if (!in_place) std::memset(element, 0xFF, size);
      std::memcpy(next, element, size);
      next += size;
    });
    reference.tensor(field) = expected;
    // The reference works in place too, since only then may a state keep a dtype of its own.
    for (const char* name : field.in_place_of) {
      Tensor* const input = name != nullptr ? reference.input(name) : nullptr;
      if (input != nullptr && input->data == actual.data) *input = expected;
    }
    expectations.push_back({field.name, actual, expected});
  }
  require(reference.run({.backend = Backend::scalar}));
}

int64_t count_differences(const Expectation& expectation) {
  const auto size = static_cast<size_t>(size_of(expectation.actual.dtype));
  const auto* next = static_cast<const std::byte*>(expectation.expected.data);
  int64_t differences = 0;
  for_each_element(expectation.actual, [&](const std::byte* element) {
    if (std::memcmp(element, next, size) != 0) ++differences;
    next += size;
  });
  return differences;
}

}  // namespace

int64_t verify(const Problem& problem, const Context& context, Arena& arena) {
  std::vector<Expectation> expectations;
  for (const double position : {0.0, 0.5, 1.0}) {
    expect(problem.part(problem.verified_cuts, position), arena, expectations);
    if (problem.verified_cuts.empty()) break;
  }
  require(problem.call().run(context));
  int64_t compared = 0;
  for (const Expectation& expectation : expectations) {
    if (const int64_t differences = count_differences(expectation); differences > 0) {
      throw Mismatch(std::string(expectation.name) + " differs from the scalar reference in " +
                     std::to_string(differences) + " of " +
                     std::to_string(expectation.actual.size()) + " values");
    }
    compared += expectation.actual.size();
  }
  return compared;
}

}  // namespace lastbit::bench
