#include "measure.hpp"

#include <algorithm>
#include <optional>

#include "limits.hpp"
#include "verify.hpp"

namespace lastbit::bench {
namespace {

constexpr double kMostFixedNanoseconds = 200;
constexpr double kMostTimesPortable = 3;
constexpr double kMostTimesTenth = 11;
constexpr double kLeastSpeedupPerThread = 0.9;
/// A longer run at the peak rate is cut to this, some 10 ms, and its time scaled.
constexpr double kMostPeakOperationsPerThread = 5e8;

/// The contenders whose times give the limit.
struct Limit {
  std::vector<Contender> contenders;
  double scale = 1;
  bool all_needed = false;  // The slowest then sets the limit, and otherwise the fastest.
};

/// Copies half of the bytes, which reads and writes as many as the operation.
Limit copy_limit(const Problem& problem, const Workload& workload, int threads, Arena& arena) {
  const size_t bytes = static_cast<size_t>(problem.bytes_moved()) / 2 / 64 * 64;
  const std::byte* from = arena.begin();
  std::byte* to = arena.allocate(bytes);
  Limit limit;
  const auto add = [&](Copy copy, int count) {
    limit.contenders.push_back(repeated([=] { copy_on_threads(copy, to, from, bytes, count); }));
  };
  for (const Copy copy : plain_copies()) add(copy, threads);
  if (!workload.is_large() && threads > 1) add(plain_copies().front(), 1);
  return limit;
}

/// The multiplications cannot beat the fma pipes, nor all operations together all the pipes.
Limit peak_limit(const Workload& workload, const Context& context) {
  const double all =
      std::min(workload.lane_operations, kMostPeakOperationsPerThread * context.threads);
  const auto peak = [&](Mix mix, double count) {
    return repeated([=] { run_at_peak(mix, count, context.target, context.threads); });
  };
  return {{peak(Mix::fma_only, all * workload.multiplying_share), peak(Mix::fma_and_add, all)},
          workload.lane_operations / all,
          true};
}

/// A contender that a target compares the row with; the check's value is the row's time over its
/// time, or for a lower bound the inverse.
struct Comparison {
  Contender contender;
  Check check;
};

Call first_tenth(const Row& row, const Problem& problem) {
  return problem.part({{row.workload->token_axes, 10}}, 0);
}

bool is_f32_in_cuda_flavour(const Row& row) {
  return row.dtype == DType::f32 && row.math.starts_with("cuda");
}

std::vector<Comparison> comparisons_of_large(const Row& row, const Problem& problem,
                                             const Context& context, bool scaling) {
  if (row.workload->is_tenfold()) {
    return {{contender_for(problem, first_tenth(row, problem), context),
             {"x a tenth", 0, kMostTimesTenth, true}}};
  }
  std::vector<Comparison> comparisons;
  const bool scan = row.workload->is_scan();
  if (is_f32_in_cuda_flavour(row) && !scan) {
    Call portable = problem.call;
    require(portable.set_choice("math", "portable"));
    comparisons.push_back(
        {contender_for(problem, portable, context), {"x portable", 0, kMostTimesPortable, true}});
  }
  const bool compute_bound =
      scan ? row.dtype == DType::bf16 : row.dtype == DType::f32 && row.math == "cuda_fast";
  if (scaling && compute_bound && context.threads > 1) {
    Context alone = context;
    alone.threads = 1;
    comparisons.push_back({contender_for(problem, problem.call, alone),
                           {"thread speedup", 0, kLeastSpeedupPerThread * context.threads}});
  }
  return comparisons;
}

size_t scratch_of(const Call& call, const Context& context) {
  size_t bytes = 0;
  require(call.scratch_size(context, bytes));
  return bytes;
}

void check_scratch(const Row& row, const Problem& problem, const Context& context, Result& result) {
  const auto whole = static_cast<double>(scratch_of(problem.call, context));
  const auto tenth = static_cast<double>(scratch_of(first_tenth(row, problem), context));
  result.checks.push_back({"more scratch bytes", whole - tenth, 0, true});
}

}  // namespace

Result describe(const Row& row, const Context& context) {
  const Target target = context.target == Target::best ? best_target() : context.target;
  const bool simd = context.backend != Backend::scalar && target != Target::best;
  return {.op = row.workload->op,
          .variant = row.workload->variant,
          .dtype = name_of(row.dtype),
          .math = row.math,
          .size = row.workload->size,
          .backend = name_of(simd ? Backend::simd : Backend::scalar),
          .target = simd ? name_of(target) : "",
          .threads = context.threads > 0 ? context.threads : default_threads()};
}

Contender contender_for(const Problem& problem, const Call& call, const Context& context) {
  Contender contender = repeated([call, context] { require(call.run(context)); });
  contender.prepare = [&problem] { problem.restore(); };
  return contender;
}

std::vector<double> time_row(const std::vector<Contender>& contenders, bool large, double seconds) {
  return large ? median_seconds(contenders, seconds, Caches::as_left)
               : median_seconds(contenders, seconds / 5, Caches::rewarmed);
}

Result measure(const Row& row, const Options& options, Arena& arena) {
  const Workload& workload = *row.workload;
  const bool large = workload.is_large();
  Result result = describe(row, options.context);
  arena.clear();
  const Problem problem(row, arena);
  result.bytes = problem.bytes_moved();
  result.verified_values = verify(problem, options.context);

  Context context = options.context;
  context.threads = result.threads;
  const bool scan = row.workload->is_scan();
  Limit limit;
  if (workload.size != "decode") {
    limit = scan ? peak_limit(workload, context)
                 : copy_limit(problem, workload, context.threads, arena);
  }
  std::vector<Comparison> comparisons;
  if (large) comparisons = comparisons_of_large(row, problem, context, options.scaling);

  std::vector<Contender> contenders{contender_for(problem, problem.call, options.context)};
  for (const Comparison& comparison : comparisons) contenders.push_back(comparison.contender);
  contenders.insert(contenders.end(), limit.contenders.begin(), limit.contenders.end());
  const auto seconds = time_row(contenders, large, options.seconds);
  result.seconds = seconds.front();

  if (!limit.contenders.empty()) {
    const auto [fastest, slowest] =
        std::ranges::minmax(std::span(seconds).last(limit.contenders.size()));
    const double least = limit.scale * (limit.all_needed ? slowest : fastest);
    result.limit_seconds = least;
    if (row.target() > 0 && (scan || !is_f32_in_cuda_flavour(row))) {
      result.checks.push_back({"of limit", least / result.seconds, row.target()});
    }
  }
  for (size_t index = 0; index < comparisons.size(); ++index) {
    Check check = comparisons[index].check;
    const double ratio = result.seconds / seconds[index + 1];
    check.value = check.at_most ? ratio : 1 / ratio;
    result.checks.push_back(check);
  }
  if (workload.is_tenfold() && !workload.scratch_grows)
    check_scratch(row, problem, context, result);
  if (workload.variant == kFixedCost) {
    result.checks.push_back({"ns", result.seconds * 1e9, kMostFixedNanoseconds, true});
  }
  return result;
}

Result describe(const Draw& draw, const Context& context) {
  const auto drawn = [&](const Row& row) -> Result::Drawn {
    const auto assigned = [&](const auto& size) {
      return cases::concat(size.first, "=", row.sizes.at(size.first));
    };
    return {cases::join(cases::texts_of(row.workload->sizes, assigned), ","),
            cases::evaluate_length(draw.kind->work, row.sizes)};
  };
  Result result = describe(draw.awkward, context);
  result.awkward = drawn(draw.awkward);
  result.friendly = drawn(draw.friendly);
  if (!draw.kind->note.empty()) result.awkward.text += "; " + draw.kind->note;
  return result;
}

Result measure(const Draw& draw, const Options& options, Arena& arena) {
  Result result = describe(draw, options.context);
  arena.clear();
  const Problem awkward(draw.awkward, arena);
  const Problem friendly(draw.friendly, arena);
  result.bytes = awkward.bytes_moved();
  result.verified_values = verify(awkward, options.context);
  const auto seconds = time_row({contender_for(awkward, awkward.call, options.context),
                                 contender_for(friendly, friendly.call, options.context)},
                                false, options.seconds);
  result.seconds = seconds.front();
  result.friendly_seconds = seconds.back();
  return result;
}

}  // namespace lastbit::bench
