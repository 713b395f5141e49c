// Exit status: 0 if every row ran, whatever its speed; 1 if an output differed; 2 for bad usage.

#include <cstdio>
#include <exception>

#include "lastbit/team.hpp"
#include "measure.hpp"
#include "verify.hpp"

namespace lastbit::bench {
namespace {

std::vector<Row> selected(std::vector<Row> rows, const Options& options) {
  std::erase_if(rows, [&](const Row& row) { return !options.selects(row); });
  return rows;
}

std::vector<Draw> selected_draws(const Options& options) {
  std::vector<Draw> draws;
  for (const AwkwardKind& kind : awkward_kinds()) {
    if (!options.matches(kind.awkward)) continue;
    for (int index = 0; index < options.draws; ++index) {
      draws.push_back(draw(kind, options.seed, index, options.dtypes));
    }
  }
  return draws;
}

template <class RowOrDraw, class Measure>
void measure_all(const std::vector<RowOrDraw>& rows, const Options& options,
                 const Measure& measure_row) {
  if (rows.empty()) throw std::runtime_error("no row matches the selection; --list names them all");
  std::vector<Result> results;
  for (const RowOrDraw& row : rows) {
    const std::string name = describe(row, options.context).name();
    if (options.list) {
      std::puts(name.c_str());
      continue;
    }
    try {
      results.push_back(measure_row(row));
    } catch (const Mismatch& mismatch) {
      throw Mismatch(name + ": " + mismatch.what());
    }
    if (!options.json) print_row(results.back(), results.size() == 1, options.targets);
  }
  if (options.list) return;
  options.json ? print_json(results) : print_summary(results, options.targets);
}

template <class Choice>
void require_available(const char* option, Choice choice) {
  if (choice == Choice{} || is_available(choice)) return;
  throw std::runtime_error(std::string(option) +
                           ": expected one that this build can run here, got " + name_of(choice));
}

int run(int argc, char** argv) {
  Options options;
  if (const auto status = parse_options(argc, argv, options)) return *status;
  require_available("--backend", options.context.backend);
  require_available("--target", options.context.target);
#ifdef LASTBIT_BENCH_WITH_CUDA
  if (options.context.backend == Backend::cuda) {
    measure_all(selected(gpu_rows(), options), options, device_bench(options));
    return 0;
  }
#endif
  Arena arena;
  const auto on_cpu = [&](const auto& row) { return measure(row, options, arena); };
  if (options.awkward) {
    measure_all(selected_draws(options), options, on_cpu);
  } else if (options.team) {
    require(with_team(options.context, [&](const Context& team) {
      options.context = team;
      measure_all(selected(cpu_rows(), options), options, on_cpu);
    }));
  } else {
    measure_all(selected(cpu_rows(), options), options, on_cpu);
  }
  return 0;
}

}  // namespace
}  // namespace lastbit::bench

int main(int argc, char** argv) {
  try {
    return lastbit::bench::run(argc, argv);
  } catch (const std::exception& error) {
    std::fprintf(stderr, "lastbit-bench: %s\n", error.what());
    return dynamic_cast<const lastbit::bench::Mismatch*>(&error) != nullptr ? 1 : 2;
  }
}
