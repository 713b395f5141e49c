#pragma once

// From C structs to C++ ones. After its size, a C struct has the very layout of its C++ twin
// (layout.cpp), so arguments are used where they lie: Mamba's would fill most of a small stack.

#include <cstddef>
#include <cstdint>

#include "lastbit/context.hpp"
#include "lastbit/lastbit.h"
#include "lastbit/status.hpp"

namespace lastbit::detail::c_api {

/// The C form of `Members`.
template <class Members>
struct Sized {
  uint64_t struct_size;
  Members members;
};

inline constexpr size_t kHeaderBytes = sizeof(uint64_t);

/// Fills the first `size` bytes of a C struct from its defaults, and any beyond those with zeros.
void initialise(void* given, size_t size, const void* defaults, size_t known);

/// Checks that a C struct is no shorter than `least` bytes, and that it holds only zeros after the
/// `known` ones: members of a later release, left at their defaults.
bool check_size(const char* function, const char* argument, const void* given, size_t least,
                size_t known, lb_error* error);

/// Reports "function: argument: expected <expected>, got <got>" and returns false.
bool refuse(const char* function, const char* argument, const char* expected, const char* got,
            lb_error* error);

/// Overwrites as much of `context` as the C struct has; null has nothing.
bool read_context(const char* function, const lb_context* given, Context& context, lb_error* error);

lb_code report(const Status& status, lb_error* error);

}  // namespace lastbit::detail::c_api
