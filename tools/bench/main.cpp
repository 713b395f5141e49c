// Exit status: 0 if every row ran, whatever its speed; 1 if an output differed; 2 for bad usage.

#include <cstdio>
#include <exception>

#include "lastbit/names.hpp"
#include "measure.hpp"
#include "verify.hpp"

namespace lastbit::bench {

/// Adds the selected rows of the device's workloads.
void measure_cuda(const Options& options, Report& report);

namespace {

void measure_cpu(const Options& options, Report& report) {
  std::vector<Row> rows = all_rows();
  std::erase_if(rows, [&](const Row& row) { return !options.selects(row); });
  if (rows.empty()) throw std::runtime_error("no row matches the selection; --list names them all");
  Arena arena;
  for (const Row& row : rows) {
    const std::string name = describe(row, options.context).name();
    try {
      if (options.list) {
        std::puts(name.c_str());
      } else {
        report.add(measure(row, options, arena));
      }
    } catch (const Mismatch& mismatch) {
      throw Mismatch(name + ": " + mismatch.what());
    }
  }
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
  Report report(options.json);
  if (options.context.backend != Backend::cuda) {
    measure_cpu(options, report);
  } else {
#ifdef LASTBIT_BENCH_WITH_CUDA
    measure_cuda(options, report);
#endif
  }
  if (!options.list) report.finish();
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
