// lastbit._native: the way to call the operations. Nothing here knows one
// operation from another; the typed functions are in Python.

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <bit>
#include <optional>

#include "attention.hpp"
#include "cases.hpp"
#include "cases/text.hpp"
#include "float_mode.hpp"
#include "lastbit/names.hpp"
#include "ops/quantized_matmul/formats.hpp"
#include "options.hpp"
#include "plan.hpp"
#include "settings.hpp"

namespace lastbit::python {
namespace {

/// An option's value as the library takes it: a choice's own name, and the default for None.
nb::object canonical(const char* operation, const char* option, nb::handle value) {
  Call call(operation_named(operation));
  const OptionField& field = option_named(call.operation(), option);
  if (!value.is_none()) set_option(call, field, value);
  const auto optional = [](const auto& held) { return held ? nb::cast(*held) : nb::none(); };
  switch (field.type) {
    case OptionType::boolean:
      return nb::cast(call.at<bool>(field.offset));
    case OptionType::integer:
      return nb::cast(call.at<int64_t>(field.offset));
    case OptionType::optional_integer:
      return optional(call.at<std::optional<int64_t>>(field.offset));
    case OptionType::real:
      return nb::cast(call.at<double>(field.offset));
    case OptionType::optional_real:
      return optional(call.at<std::optional<double>>(field.offset));
    default:
      return nb::cast(choices(field.type)[call.at<uint8_t>(field.offset)]);
  }
}

int32_t float32_bits(double value) {
  const detail::FloatMode mode;
  const volatile double held = value;  // Keeps the conversion inside the mode.
  const volatile auto rounded = static_cast<float>(held);
  return std::bit_cast<int32_t>(float{rounded});
}

/// The terms and the bytes of each format's block.
nb::dict weight_blocks() {
  nb::dict blocks;
  uint8_t index = 0;
  for (const char* name : names(WeightFormat{})) {
    const auto format = detail::weights::format_of(static_cast<WeightFormat>(index++));
    blocks[name] = nb::make_tuple(format.terms, format.bytes);
  }
  return blocks;
}

/// Puts this thread and PyTorch's in the default floating-point mode, or ends that. Holds nest.
void hold_float_mode(bool hold) {
  const auto on_thread = [](void* state, int /*index*/) {
    thread_local std::optional<detail::FloatMode> mode;
    thread_local int holds = 0;
    holds = std::max(0, holds + (*static_cast<bool*>(state) ? 1 : -1));
    if (holds == 0) mode.reset();
    if (holds > 0 && !mode) mode.emplace();
  };
  const Torch* torch = Torch::get();
  Context team;
  if (torch != nullptr) torch->pool().lend(team);
  if (team.parallel_for == nullptr) return on_thread(&hold, 0);
  team.parallel_for(team.pool, torch->threads(), on_thread, &hold);
}

nb::tuple get_settings() {
  const Settings& current = settings();
  return nb::make_tuple(name_of(current.backend), name_of(current.target), current.threads,
                        current.check_device_indices);
}

void set_settings(const char* backend, const char* target, int threads, bool check_indices) {
  Settings chosen{.threads = threads, .check_device_indices = check_indices};
  check(parse("backend", backend, chosen.backend));
  check(parse("target", target, chosen.target));
  settings() = chosen;
}

}  // namespace
}  // namespace lastbit::python

NB_MODULE(_native, module) {
  using namespace lastbit::python;
  // PyTorch's operator registry keeps plans alive past the end of the interpreter.
  nb::set_leak_warnings(false);
  nb::class_<Plan>(module, "Plan")
      .def(nb::init<const char*, const nb::tuple&, const nb::tuple&, const nb::tuple&>())
      .def("run", &Plan::run,
           nb::sig("def run(self, inputs: tuple, outputs: tuple, options: tuple, direct: bool, /) "
                   "-> typing.Any"))
      .def("validate", &Plan::validate);
  module.def("canonical", canonical, nb::arg(), nb::arg(), nb::arg().none(),
             nb::sig("def canonical(operation: str, option: str, value: object, /) -> typing.Any"));
  module.def("float32_bits", float32_bits);
  module.def("hold_float_mode", hold_float_mode);
  module.def("weight_blocks", weight_blocks,
             nb::sig("def weight_blocks() -> dict[str, tuple[int, int]]"));
  module.def("attention_plan", attention_plan,
             nb::sig("def attention_plan(order: str, q: tuple, k: tuple, v: tuple, mask: tuple, "
                     "causal: bool, /) -> tuple"));
  module.def("is_float_mode_default", lastbit::detail::FloatMode::is_current);
  module.def("version", lastbit::version);
  module.def("backends", lastbit::cases::available<lastbit::Backend>);
  module.def("targets", lastbit::cases::available<lastbit::Target>);
  module.def("get_settings", get_settings);
  module.def("set_settings", set_settings);
  define_case_functions(module);
}
