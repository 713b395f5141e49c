#include "options.hpp"

#include <CLI/CLI.hpp>
#include <algorithm>

namespace lastbit::bench {
namespace {

bool allows(const Texts& wanted, std::string_view value) {
  return wanted.empty() || cases::contains(wanted, value);
}

CLI::Validator one_of(std::span<const char* const> names) {
  return CLI::IsMember(Texts(names.begin(), names.end()));
}

}  // namespace

bool Options::matches(const Workload& workload) const {
  return workload.op.find(filter) != std::string_view::npos && (op.empty() || op == workload.op) &&
         allows(variants, workload.variant);
}

bool Options::selects(const Row& row) const {
  const Workload& workload = *row.workload;
  return matches(workload) && allows(sizes, workload.size) && allows(dtypes, name_of(row.dtype)) &&
         (row.math.empty() || allows(maths, row.math)) && (!team || workload.size == "decode") &&
         (!quick || (workload.quick && row.dtype == DType::bf16)) &&
         (scaling || !variants.empty() || !workload.is_tenfold());
}

std::optional<int> parse_options(int argc, char** argv, Options& options) {
  CLI::App app{"Times lastbit's kernels against this machine's limits, after checking their bits.",
               "lastbit-bench"};
  const auto add_list = [&](const char* name, Texts& list, const char* help) {
    return app.add_option(name, list, help)->delimiter(',');
  };
  Texts dtypes;
  for (const DType dtype : kUsualFloats) dtypes.emplace_back(name_of(dtype));
  std::string backend = name_of(Backend::automatic);
  std::string target = name_of(Target::best);
  app.add_flag("--json", options.json, "Print a JSON list instead of a table");
  app.add_option("--filter", options.filter, "Only operations whose name contains this text");
  app.add_option("--op", options.op, "Only the operation of exactly this name");
  add_list("--variant", options.variants,
           "Only these, as --list names them: BTD, B32, 'fixed cost' and so on, or '' for none");
  add_list("--size", options.sizes, "Only these sizes")->check(one_of(kSizeNames));
  add_list("--dtype", options.dtypes, "Only these dtypes")->check(CLI::IsMember(dtypes));
  add_list("--math", options.maths, "Only these flavours, where an operation has any")
      ->check(one_of(names(Math{}).subspan(1)));
  app.add_flag("--quick", options.quick, "Only a few bf16 rows, in a few seconds");
  app.add_flag("--targets", options.targets, "Add the developers' targets to the table");
  app.add_flag("--list", options.list, "Name the selected rows without running them");
  app.add_option("--backend", backend, "Where to run")->check(one_of(names(Backend{})));
  app.add_option("--target", target, "The instruction set, such as avx2")
      ->check(one_of(names(Target{})));
  app.add_option("--threads", options.context.threads, "Default: one for each processor")
      ->check(CLI::Range(1, 4096));
  auto* team = app.add_flag("--team", options.team,
                            "Only the decoding rows, all on one team of threads that stay awake");
  const auto* time =
      app.add_option("--time", options.seconds, "Seconds for a large row; others take a fifth")
          ->check(CLI::Range(0.0, 3600.0))
          ->capture_default_str();
  app.add_flag("!--no-scaling", options.scaling,
               "Do not also time one thread, nor ten times the length");
  auto* awkward = app.add_flag("--awkward", options.awkward,
                               "Instead, time awkward shapes, layouts and values against friendly "
                               "calls, by default on one thread");
  awkward->excludes("--size", "--math", "--quick", "--targets", team);
  app.add_option("--seed", options.seed, "Of the awkward calls")
      ->check(CLI::Range(int64_t{0}, int64_t{UINT32_MAX}))
      ->needs(awkward)
      ->capture_default_str();
  app.add_option("--draws", options.draws, "How many awkward calls of each kind")
      ->check(CLI::Range(1, 1000))
      ->needs(awkward)
      ->capture_default_str();
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  cases::require(parse("--backend", backend, options.context.backend));
  cases::require(parse("--target", target, options.context.target));
  if (options.awkward) {
    if (options.context.backend == Backend::cuda) {
      throw std::runtime_error("--awkward: expected a backend on the CPU, got cuda");
    }
    if (options.context.threads == 0) options.context.threads = 1;
    if (time->count() == 0) options.seconds = 0.25;
  }
  if (options.quick) {
    options.scaling = false;
    if (time->count() == 0) options.seconds = 0.2;
  }
  return std::nullopt;
}

}  // namespace lastbit::bench
