#pragma once

#include <cstddef>

#include "lastbit/context.hpp"
#include "lastbit/export.h"
#include "lastbit/math.hpp"
#include "lastbit/status.hpp"
#include "lastbit/tensor.hpp"

/// Every operation has three functions:
///
/// - `name(args, context)` checks the arguments and runs. After an invalid argument nothing has
///   been written.
/// - `describe_outputs(args)` sets each output to a contiguous view of the right dtype and shape,
///   with null data, for the caller to allocate. It reads no tensor's data. Optional outputs that
///   are not wanted can then be reset to `Tensor{}`.
/// - `scratch_size(args, context, bytes)` gives the size of `Context::scratch` that the call
///   needs. It reads no tensor's data either.
#define LASTBIT_DECLARE_OPERATION(name, Args)                                  \
  LASTBIT_API Status name(const Args& args, const Context& context = {});      \
  LASTBIT_API Status describe_outputs(Args& args); /* NOLINT(*-parentheses) */ \
  LASTBIT_API Status scratch_size(const Args& args, const Context& context, size_t& bytes)
