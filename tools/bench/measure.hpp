#pragma once

#include <functional>

#include "options.hpp"
#include "problem.hpp"
#include "result.hpp"
#include "timer.hpp"

namespace lastbit::bench {

/// The fields that name a row and say where it runs.
Result describe(const Row& row, const Context& context);

/// Repeats a call, from the problem's first state. The problem must outlive it.
Contender contender_for(const Problem& problem, const Call& call, const Context& context);

/// Each contender's median time. A large row takes `seconds`, and a smaller one a fifth of that.
std::vector<double> time_row(const std::vector<Contender>& contenders, bool large, double seconds);

/// Builds and verifies a row, then times it in turns with its limit and whatever else its targets
/// compare it with.
Result measure(const Row& row, const Options& options, Arena& arena);

Result describe(const Draw& draw, const Context& context);
/// Builds and verifies the awkward call, then times it in turns with the friendly one.
Result measure(const Draw& draw, const Options& options, Arena& arena);

/// What measures a row of `--backend cuda`. Only a build with CUDA has it.
std::function<Result(const Row&)> device_bench(const Options& options);

}  // namespace lastbit::bench
