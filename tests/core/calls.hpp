#pragma once

#include <algorithm>

#include "support/sweep.hpp"

namespace lastbit::test {

/// Calls visit(call, source) on `count` small generated calls of every operation, none of which has
/// an empty tensor. The outputs may have null data.
template <class Visit>
void for_each_generated_call(int count, const Visit& visit) {
  for (const Operation* operation : operations()) {
    const Generator generate = find_generator(*operation);
    if (generate == nullptr) continue;  // The catalog's test reports it.
    for (int seed = 0, found = 0; found < count; ++seed) {
      Source source(static_cast<uint64_t>(seed), false);
      const Call call = generate(source);
      bool has_empty = false;
      for (const TensorField& field : operation->tensors) {
        has_empty = has_empty || (call.tensor(field).present() && call.tensor(field).size() == 0);
      }
      if (has_empty) continue;
      ++found;
      INFO("seed ", seed, " of ", to_string(call));
      visit(call, source);
    }
  }
}

/// Whether no other tensor of a Sample's call lies in the same memory.
inline bool is_alone(const TensorField& field, const Call& call) {
  return std::ranges::none_of(call.operation().tensors, [&](const TensorField& other) {
    return &other != &field && guarded_span(call.tensor(other).data).begin ==
                                   guarded_span(call.tensor(field).data).begin;
  });
}

}  // namespace lastbit::test
