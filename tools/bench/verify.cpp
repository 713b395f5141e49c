#include "verify.hpp"

#include <algorithm>
#include <cstring>

#include "cases/compare.hpp"

namespace lastbit::bench {
namespace {

using cases::Array;

struct Expectation {
  const char* name;
  Tensor actual;  // Where the timed call writes.
  Array expected;
};

bool is_read(const Call& call, const Tensor& tensor) {
  return std::ranges::any_of(call.operation().tensors, [&](const TensorField& field) {
    return field.is_read() && call.tensor(field).data == tensor.data;
  });
}

void fill_with_nan(const Tensor& tensor) {
  if (tensor.is_contiguous()) {
    std::memset(tensor.data, 0xFF, static_cast<size_t>(bytes_of(tensor)));
    return;
  }
  for (int64_t index = 0; index < tensor.shape[0]; ++index) fill_with_nan(tensor.select(0, index));
}

/// Runs the reference on a part, into tensors of its own. The part's pure outputs become NaN, so
/// that what an earlier row left in the arena cannot pass for a result.
void expect(const Call& part, std::vector<Expectation>& expectations) {
  Call reference = part;
  for (const TensorField& field : part.operation().tensors) {
    const Tensor& actual = part.tensor(field);
    if (!field.is_written() || !actual.present()) continue;
    if (!is_read(part, actual)) fill_with_nan(actual);
    const Array expected = Array::gather(actual);
    reference.tensor(field) = expected.view;
    // The reference works in place too, since only then may a state keep a dtype of its own.
    for (const char* name : field.in_place_of) {
      Tensor* const input = name != nullptr ? reference.input(name) : nullptr;
      if (input != nullptr && input->data == actual.data) *input = expected.view;
    }
    expectations.push_back({field.name, actual, expected});
  }
  require(reference.run({.backend = Backend::scalar}));
}

}  // namespace

int64_t verify(const Problem& problem, const Context& context) {
  std::vector<Expectation> expectations;
  for (const double position : {0.0, 0.5, 1.0}) {
    expect(problem.part(problem.verified_cuts, position), expectations);
    if (problem.verified_cuts.empty()) break;
  }
  require(problem.call.run(context));
  int64_t compared = 0;
  for (const auto& [name, view, expected] : expectations) {
    const Array actual = Array::borrow(view);
    if (actual.bytes.view != expected.bytes.view) {
      throw Mismatch(cases::concat(name, " differs from the scalar reference in ",
                                   compare(actual, expected).differing, " of ", view.size(),
                                   " values"));
    }
    compared += view.size();
  }
  return compared;
}

}  // namespace lastbit::bench
