#pragma once

#include <exception>

#include "lastbit/context.hpp"
#include "lastbit/status.hpp"

namespace lastbit {

using TeamBody = void (*)(void* state, const Context& team);

/// Calls `body(state, team)` once, and meanwhile keeps the threads of `context` awake. Calls that
/// are given `team`, or a copy of it, run on those threads, and share out smaller work than others
/// do. `team` is valid until the body returns. Only a bad context fails, and then the body does
/// not run.
///
/// The body runs on the calling thread or, with `context.parallel_for`, in one of that pool's
/// tasks; it must not wait for other work of that pool. A child that the body forks may make calls,
/// but must exit or exec instead of returning.
LASTBIT_API Status with_team(const Context& context, TeamBody body, void* state);

/// The same for `body(team)`. An exception that it throws ends the team and reaches the caller.
template <class Body>
Status with_team(const Context& context, Body body) {
#ifdef __cpp_exceptions
  std::exception_ptr thrown;
  auto run = [&](const Context& team) {
    try {
      body(team);
    } catch (...) {
      thrown = std::current_exception();
    }
  };
#else
  auto run = [&](const Context& team) { body(team); };
#endif
  const TeamBody call = [](void* state, const Context& team) {
    (*static_cast<decltype(run)*>(state))(team);
  };
  const Status status = with_team(context, call, &run);
#ifdef __cpp_exceptions
  if (thrown) std::rethrow_exception(thrown);
#endif
  return status;
}

}  // namespace lastbit
