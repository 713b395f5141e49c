#include "workloads.hpp"

#include <nlohmann/json.hpp>

#include "awkward.jsonc.hpp"
#include "generator/fill.hpp"
#include "generator/random.hpp"
#include "workloads.jsonc.hpp"

namespace lastbit::bench {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(WorkloadTensor, name, is_output, order, part, parts,
                                                sliced, values, numbers, scaled, spiked, dtype,
                                                restored, successor)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Cut, axes, parts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE_WITH_DEFAULT(Workload, op, variant, size, sizes, tensors,
                                                options, default_math, cuts, token_axes,
                                                lane_operations, multiplying_share, scratch_grows,
                                                quick, in_f32_only, in_16_bits_only, targets,
                                                precise_target)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(AwkwardKind, note, work, fitted, friendly, awkward)

namespace {

using cases::evaluate_length;
using cases::Random;

nlohmann::json table(const char* text, const char* name) {
  return nlohmann::json::parse(text, nullptr, true, /*ignore_comments=*/true)[name];
}

std::string pick(const Texts& choices, Random& random) {
  return choices[static_cast<size_t>(random.below(std::ssize(choices)))];
}

/// In the operation's default flavour, with the sizes that are not given. Each size has its own
/// stream, so an awkward call and its friendly one draw alike what they share.
Row make_row(const Workload& workload, DType dtype, int64_t seed = 0, Sizes sizes = {}) {
  for (const auto& [name, choices] : workload.sizes) {
    Random random(seed, name);
    const Texts words = cases::split(pick(cases::split(choices, '|'), random), ' ');
    const Texts ends = cases::split(words.front(), '.');
    const int64_t step = words.size() > 1 ? evaluate_length(words.back(), sizes) : 1;
    const int64_t least = evaluate_length(ends.front(), sizes);
    const int64_t steps = (evaluate_length(ends.back(), sizes) - least) / step;
    sizes.emplace(name, least + step * random.below(steps + 1));
  }
  sizes["sequences"] = sizes["slots"] = sizes.at(workload.sizes.front().first);
  if (const auto format = workload.options.find("format"); format != workload.options.end()) {
    sizes["S"] = cases::row_bytes_of(cases::parse_name<WeightFormat>("format", format->second),
                                     sizes.at("K"));
  }
  const auto& math = workload.default_math;
  return {&workload, dtype, math.empty() ? "" : math.at(name_of(dtype)), sizes, seed};
}

void add_row(std::vector<Row>& rows, const Workload& workload, DType dtype,
             const char* math = nullptr) {
  rows.push_back(make_row(workload, dtype));
  if (math != nullptr) rows.back().math = math;
}

}  // namespace

std::vector<Row> cpu_rows() {
  static const std::vector<Workload> kWorkloads = table(kWorkloadsJson, "cpu");
  std::vector<Row> rows;
  for (const Workload& workload : kWorkloads) {
    add_row(rows, workload, workload.in_f32_only ? DType::f32 : DType::bf16);
    if (workload.in_f32_only || workload.variant == kFixedCost || workload.is_tenfold()) continue;
    add_row(rows, workload, DType::f16);
    if (workload.in_16_bits_only) continue;
    if (workload.default_math.empty()) add_row(rows, workload, DType::f32);
    for (const char* math : {"portable", "cuda_fast", "cuda_precise"}) {
      if (!workload.default_math.empty()) add_row(rows, workload, DType::f32, math);
    }
  }
  return rows;
}

std::vector<Row> gpu_rows() {
  static const std::vector<Workload> kWorkloads = table(kWorkloadsJson, "gpu");
  std::vector<Row> rows;
  for (const Workload& workload : kWorkloads) {
    add_row(rows, workload, workload.in_f32_only ? DType::f32 : DType::bf16);
    if (workload.in_f32_only || !workload.is_large()) continue;
    if (workload.precise_target > 0) add_row(rows, workload, DType::bf16, "cuda_precise");
    add_row(rows, workload, DType::f16);
    if (!workload.in_16_bits_only) add_row(rows, workload, DType::f32);
  }
  return rows;
}

const std::vector<AwkwardKind>& awkward_kinds() {
  static const std::vector<AwkwardKind> kKinds = table(kAwkwardJson, "kinds");
  return kKinds;
}

Draw draw(const AwkwardKind& kind, int64_t seed, int index, Texts dtypes) {
  Random random(seed, cases::concat(kind.awkward.op, "/", kind.awkward.variant, "/", index));
  const int64_t own_seed = random.below(int64_t{1} << 62);
  // Many slow paths exist only in 16 bits, so no kind goes without bf16.
  if (dtypes.empty()) dtypes = index == 0 ? Texts{"bf16"} : Texts{"bf16", "f16", "f32"};
  const DType dtype = cases::parse_float_dtype("--dtype", pick(dtypes, random));
  const Row friendly = make_row(kind.friendly, dtype, own_seed);
  Sizes fitted;
  if (!kind.fitted.empty()) {
    const Row least = make_row(kind.awkward, dtype, own_seed, {{kind.fitted, 1}});
    const int64_t each = evaluate_length(kind.work, least.sizes);
    const int64_t elements = evaluate_length(kind.work, friendly.sizes);
    fitted[kind.fitted] = std::max<int64_t>(1, (elements + each / 2) / each);
  }
  return {&kind, friendly, make_row(kind.awkward, dtype, own_seed, fitted)};
}

}  // namespace lastbit::bench
