#include "cli/tensor_forms.hpp"

#include <algorithm>
#include <numeric>

#include "cases/blueprint.hpp"
#include "cases/compute.hpp"
#include "cases/spelling.hpp"
#include "cases/text.hpp"
#include "cases/widened.hpp"

namespace lastbit::cases::cli {
namespace {

Layout layout_of(const std::string& name, const std::string& order, const Tensor& view) {
  Layout natural(static_cast<size_t>(view.rank));
  std::iota(natural.begin(), natural.end(), 0);
  if (order.empty()) {
    if (view.rank < 2)
      fail("--transpose: ", name, ": expected two axes or more, got ", view.dims());
    std::swap(natural.rbegin()[0], natural.rbegin()[1]);
    return natural;
  }
  Layout layout;
  for (const char digit : order) layout.push_back(digit - '0');
  if (!std::ranges::is_permutation(layout, natural)) {
    fail("--layout: ", name, ": expected an order of the digits 0 to ", view.rank - 1, " for ",
         view.dims(), ", got ", quote(order));
  }
  return layout;
}

void reorder(const std::string& name, const std::string& order, Array& array) {
  // nn.Conv1d's [D, 1, W] says for itself that it is transposed.
  if (order.empty() && name.ends_with("weight") && array.view.rank == 3) return;
  array = Array::gather(from_layout(array.view, layout_of(name, order, array.view)));
}

}  // namespace

Array RawDump::as(const Tensor& expected) const {
  const int64_t count = expected.size();
  for (const DType dtype : {expected.dtype, DType::f32}) {
    if (std::ssize(bytes.view) == count * size_of(dtype)) return Array::over(bytes, dtype, {count});
  }
  fail(refusal, "; as a raw dump of ", expected.dtype, " ", expected.dims(), ", expected ",
       count * size_of(expected.dtype), " bytes, got ", bytes.size());
}

TensorForms::Orders TensorForms::orders(const Operation& operation, bool of_outputs) const {
  Orders found;
  const auto add = [&](const char* flag, const std::string& given, const std::string& order) {
    const std::string input = input_name(operation, given);
    const std::string output = output_name(operation, given);
    if (input_field(operation, input) == nullptr && output_field(operation, output) == nullptr) {
      fail(flag, ": there is no tensor ", quote(given));
    }
    if (!found.emplace(of_outputs ? output : input, order).second) {
      fail(flag, ": expected one order for ", given, ", got two");
    }
  };
  for (const std::string& name : listed(transposed_)) add("--transpose", name, "");
  for (const std::string& text : listed(layouts_)) {
    const Texts sides = split(text, '=');
    if (sides.size() != 2 || sides[1].empty()) {
      fail("--layout: expected NAME=ORDER, such as y=0213, got ", quote(text));
    }
    add("--layout", sides[0], sides[1]);
  }
  return found;
}

void TensorForms::apply(Case& contents, const RawDumps& outputs) const {
  for (const auto& [name, order] : orders(*contents.operation, false)) {
    if (contents.inputs.contains(name)) {
      reorder(name, order, contents.inputs.at(name));
    } else if (input_field(*contents.operation, name) != nullptr &&
               !contents.outputs.contains(name) &&
               output_field(*contents.operation, name) == nullptr) {
      fail(order.empty() ? "--transpose" : "--layout", ": there is no tensor ", quote(name));
    }
  }
  reshape_inputs(contents);
  const DType dtype = dtype_ ? parse_float_dtype("--dtype", *dtype_) : DType::f32;
  if (dtype != DType::f32) within("--dtype", [&] { narrow_inputs(contents, dtype); });

  for (const auto& [name, dump] : outputs) {
    validate({contents.operation, contents.params, contents.inputs});
    const std::optional<Tensor> expected = described_output(contents, name);
    if (!expected) fail(dump.refusal, "; and the inputs do not give the shape of a raw ", name);
    contents.outputs[name] = dump.as(*expected);
  }
  for (const auto& [name, order] : orders(*contents.operation, true)) {
    if (!contents.outputs.contains(name)) continue;
    Array& array = contents.outputs.at(name);
    const std::optional<Tensor> expected = described_output(contents, name);
    if (expected && expected->rank > array.view.rank) {
      const Tensor theirs = in_layout(*expected, layout_of(name, order, *expected));
      array = regrouped(array, theirs.dims()).value_or(array);
    }
    reorder(name, order, array);
  }
  reshape_outputs(contents);
  if (dtype != DType::f32) narrow_outputs(contents);
}

Array TensorForms::restore(const Case& contents, const std::string& output) const {
  const Array& array = contents.outputs.at(output);
  const Orders known = orders(*contents.operation, true);
  if (!known.contains(output)) return array;
  return Array::gather(in_layout(array.view, layout_of(output, known.at(output), array.view)));
}

void require_valid(const Case& contents) {
  std::string refusal;
  try {
    return validate(contents);
  } catch (const Error& error) {
    refusal = error.what();
  }
  for (const OptionField& field : contents.operation->options) {
    if (field.type != OptionType::boolean || !contents.option(field.name).empty()) continue;
    Case switched = contents;
    switched.set_option(field.name, "true");
    if (is_valid(switched)) fail(refusal, "; it fits with --", field.name);
  }
  const bool is_about_shapes =
      refusal.find('[') != std::string::npos || refusal.find("length") != std::string::npos;
  fail(refusal, is_about_shapes
                    ? "; if axes are stored in another order, say so with --transpose or --layout"
                    : "");
}

void note_widening(const Case& contents) {
  for (const InputPlan& plan : blueprint_of(*contents.operation).inputs) {
    if (plan.storage != Storage::main || !contents.inputs.contains(plan.name)) continue;
    const std::optional<DType> dtype = widened_from(contents.inputs.at(plan.name));
    if (!dtype) return;
    return print_error(concat("note: ", plan.name, " is float32, but holds only ", *dtype,
                              " values; if the kernel works in ", *dtype, ", say so with --dtype ",
                              *dtype));
  }
}

}  // namespace lastbit::cases::cli
