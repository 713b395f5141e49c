#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "cases/case.hpp"

namespace lastbit::cases {

/// Refuses what `recompute` would, apart from the values of indices and the memory that it takes.
void validate(const Case& contents);
bool is_valid(const Case& contents);
/// The dtype and shape that the inputs and options give an output; unset if they give none.
std::optional<Tensor> described_output(const Case& contents, const std::string& name);

/// The memory that the inputs and all outputs take together. The inputs need no data yet.
int64_t bytes_to_complete(const Case& contents, const Context& context);

/// Recomputes the outputs that the case holds, in their shapes and dtypes, which the operation must
/// accept. The inputs stay as they are.
Arrays recompute(const Case& contents, const Context& context = {},
                 int64_t max_bytes = kDefaultMaxBytes);

/// The case with every output computed anew, none of them inexact.
Case complete(Case contents, const Context& context = {}, int64_t max_bytes = kDefaultMaxBytes);

}  // namespace lastbit::cases
