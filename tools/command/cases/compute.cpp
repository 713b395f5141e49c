#include "cases/compute.hpp"

#include <algorithm>
#include <optional>

#include "cases/blueprint.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

using Names = std::map<const TensorField*, std::string>;

/// A call whose outputs are described but not allocated, and the inputs that they overwrite.
struct Plan {
  Call call;
  Names overwritten{};

  /// Of an output as a case names it: by its own name, or by that of the input that it overwrites.
  const Tensor& view_of(const std::string& name) {
    const TensorField& field = *output_field(call.operation(), name);
    return name == field.name ? call.tensor(field) : *call.input(name);
  }

  /// The view that an output has when it overwrites `input`.
  Tensor in_place_view(const std::string& input) {
    const Tensor& view = *call.input(input);
    if (output_in_front_of(call.operation(), input).empty()) return view;
    return view.slice(-1, 0, view.width() / 2);
  }
};

/// The outputs in `held` choose among the forms that the operation allows: a state's length, a
/// stream state, the dtype of a conversion, in place or not.
Plan make_plan(const Case& contents, const Arrays& held) {
  const Operation& operation = *contents.operation;
  Plan plan{bind_inputs(contents)};
  Call& call = plan.call;
  std::map<const TensorField*, Tensor> wanted;
  for (const auto& [name, array] : held) {
    require_output(operation, name);
    const TensorField* const field = output_field(operation, name);
    if (field->role == Role::output && name == field->name) {
      wanted[field] = array.view;
      wanted[field].data = nullptr;
      call.tensor(*field) = wanted[field];
    } else if (!contents.inputs.contains(name)) {
      fail("out.", name, ": a tensor changed in place needs in.", name, " too");
    } else if (!plan.overwritten.emplace(field, name).second) {
      fail("out.", name, ": out.", plan.overwritten[field], " is already changed in place");
    }
  }
  require(call.describe_outputs());
  for (const TensorField& field : operation.tensors) {
    Tensor& view = call.tensor(field);
    if (!field.is_written()) continue;
    if (view.data != nullptr) {  // The operation works in place whatever the caller asks.
      plan.overwritten.emplace(&field,
                               field.role == Role::inout ? field.name : field.in_place_of[0]);
    }
    if (plan.overwritten.contains(&field)) {
      view = plan.in_place_view(plan.overwritten[&field]);
    } else if (wanted.contains(&field)) {
      view = wanted[&field];
    }
  }
  size_t scratch = 0;
  require(call.scratch_size({}, scratch));  // Validates the outputs without their memory.
  return plan;
}

/// An output that nobody reads may be far larger than the case, as a scan's final state can be.
void drop_unread_outputs(const Case& contents, Plan& plan) {
  Call lean = plan.call;
  for (const TensorField& field : lean.operation().tensors) {
    if (field.role == Role::output && field.presence == Presence::optional &&
        !contents.outputs.contains(field.name) && !plan.overwritten.contains(&field)) {
      lean.tensor(field) = {};
    }
  }
  size_t scratch = 0;
  if (lean.scratch_size({}, scratch).ok()) plan.call = lean;  // Some outputs need others.
}

void require_fit(const Case& contents, const std::string& name, const Tensor& result) {
  const Array& held = contents.outputs.at(name);
  if (result.dtype == held.dtype() && same_shape(result, held.view)) return;
  fail(contents.operation->name, ": out.", name, ": expected ", result.dtype, " ", result.dims(),
       ", got ", held.dtype(), " ", held.view.dims());
}

/// The memory that the call's outputs take, and its scratch space beyond a few megabytes.
int64_t bytes_to_run(const Call& call, const Context& context) {
  constexpr size_t kFreeScratch = size_t{64} << 20;
  size_t scratch = 0;  // A GPU's scratch is its own affair.
  if (context.backend != Backend::cuda) require(call.scratch_size(context, scratch));
  auto bytes =
      static_cast<int64_t>(std::clamp<size_t>(scratch, kFreeScratch, INT64_MAX / 2) - kFreeScratch);
  for (const TensorField& field : call.operation().tensors) {
    const Tensor& view = call.tensor(field);
    if (!field.is_written() || !view.present()) continue;
    bytes += within(field.name, [&] { return checked_bytes(view.dtype, view.dims()); });
  }
  return bytes;
}

int64_t bytes_held(const Case& contents) {
  int64_t bytes = 0;
  for (const Arrays* arrays : {&contents.inputs, &contents.outputs}) {
    for (const auto& [name, array] : *arrays)
      bytes += checked_bytes(array.dtype(), array.view.dims());
  }
  return bytes;
}

Arrays execute(const Case& contents, Plan plan, const Context& context, int64_t max_bytes) {
  Call& call = plan.call;
  const int64_t beyond = bytes_to_run(call, context) - bytes_held(contents);
  require_within(max_bytes, beyond, "the outputs need ", beyond, " bytes more than the case holds");
  Arrays results;
  for (const TensorField& field : call.operation().tensors) {
    Tensor& view = call.tensor(field);
    if (!field.is_written() || !view.present()) continue;
    if (plan.overwritten.contains(&field)) {
      const std::string& name = plan.overwritten[&field];
      *call.input(name) = (results[name] = contents.inputs.at(name).copy()).view;
      view = plan.in_place_view(name);
    } else {
      view = (results[field.name] = Array::allocate(view.dtype, view.dims())).view;
    }
  }
  require(call.run(context));
  for (const auto& [field, name] : plan.overwritten) {
    const Tensor& view = call.tensor(*field);
    results[field->name] =
        same_shape(view, results[name].view) ? results[name] : Array::gather(view);
  }
  for (const auto& input : contents.inputs) input.second.bytes.release_pages();
  return results;
}

}  // namespace

void validate(const Case& contents) {
  Plan plan = make_plan(contents, contents.outputs);
  for (const auto& [name, array] : contents.outputs)
    require_fit(contents, name, plan.view_of(name));
}

bool is_valid(const Case& contents) {
  try {
    validate(contents);
    return true;
  } catch (const Error&) {
    return false;
  }
}

std::optional<Tensor> described_output(const Case& contents, const std::string& name) {
  try {
    const Tensor view = make_plan(contents, {}).view_of(name);
    return view.present() ? std::optional(view) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;
  }
}

int64_t bytes_to_complete(const Case& contents, const Context& context) {
  const Plan plan = make_plan(contents, {});
  int64_t bytes = bytes_held(contents) + bytes_to_run(plan.call, context);
  for (const auto& [field, input] : plan.overwritten) {  // A case has these under both names.
    const Tensor& view = plan.call.tensor(*field);
    if (input != field->name) bytes += checked_bytes(view.dtype, view.dims());
  }
  return bytes;
}

Arrays recompute(const Case& contents, const Context& context, int64_t max_bytes) {
  Plan plan = make_plan(contents, contents.outputs);
  drop_unread_outputs(contents, plan);
  const Arrays results = execute(contents, plan, context, max_bytes);
  Arrays held;
  for (const auto& [name, array] : contents.outputs) {
    require_fit(contents, name, (held[name] = results.at(name)).view);
  }
  return held;
}

Case complete(Case contents, const Context& context, int64_t max_bytes) {
  std::optional<Plan> plan;
  try {
    plan = make_plan(contents, contents.outputs);
  } catch (const Error&) {  // Old outputs that do not fit are simply replaced.
    plan = make_plan(contents, {});
  }
  contents.outputs = execute(contents, *plan, context, max_bytes);
  contents.origin = concat("lastbit ", version());
  contents.inexact.clear();
  contents.tolerance.reset();
  contents.intermediates.reset();
  return contents;
}

}  // namespace lastbit::cases
