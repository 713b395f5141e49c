#include "workloads.hpp"

#include "lastbit/names.hpp"

namespace lastbit::bench {
namespace {

/// `whole` is the memory of the input before, which holds this one too unless that is a first part.
void add_input(Problem& problem, const WorkloadTensor& input, Tensor& whole) {
  if (input.layout.part == 0) {
    whole = problem.random(input.layout.array_shape(input.shape), input.values,
                           input.dtype.value_or(problem.dtype()));
    if (input.restored) problem.save(whole);
  }
  problem.input(input.name, input.axes, input.layout.view_of(whole));
}

}  // namespace

Row default_row(const Workload& workload, DType dtype) {
  if (workload.default_math.empty()) return {&workload, dtype, std::nullopt};
  return {&workload, dtype, workload.default_math[static_cast<size_t>(dtype)]};
}

std::vector<Row> all_rows() {
  std::vector<Row> rows;
  for (const Workload& workload : cpu_workloads()) {
    rows.push_back(default_row(workload, DType::bf16));
    if (workload.variant == kFixedCost || workload.is_tenfold()) continue;
    rows.push_back(default_row(workload, DType::f16));
    if (workload.default_math.empty()) rows.push_back(default_row(workload, DType::f32));
    for (const Math math : {Math::portable, Math::cuda_fast, Math::cuda_precise}) {
      if (!workload.default_math.empty()) rows.push_back({&workload, DType::f32, math});
    }
  }
  return rows;
}

Problem build(const Row& row, Arena& arena) {
  arena.clear();
  return build_beside(row, arena);
}

Problem build_beside(const Row& row, Arena& arena) {
  const Workload& workload = *row.workload;
  Problem problem(*find_operation(workload.op), row.dtype, arena, workload.seed);
  Call& call = problem.call();
  if (row.math) require(call.set_choice("math", name_of(*row.math)));
  for (const auto& [name, choice, number] : workload.options) {
    require(choice != nullptr ? call.set_choice(name, choice) : call.set_number(name, number));
  }
  Tensor whole;
  for (const WorkloadTensor& tensor : workload.tensors) {
    if (tensor.is_output) {
      problem.output(tensor.name, tensor.axes, tensor.layout);
    } else {
      add_input(problem, tensor, whole);
      if (!tensor.successor.empty()) problem.replace(tensor.name, tensor.successor, tensor.axes);
    }
  }
  if (workload.size == Size::large) problem.verified_cuts = workload.cuts;
  return problem;
}

}  // namespace lastbit::bench
