// Gives Python the benchmark's own workloads and timer, and the contenders that run from C++.

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>
#include <nanobind/stl/function.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "measure.hpp"
#include "verify.hpp"

#ifdef LASTBIT_BENCH_WITH_GGML
#include "ggml_graph.hpp"
#endif

namespace lastbit::bench {
namespace {

namespace nb = nanobind;
using Array = nb::ndarray<nb::pytorch>;

nb::dlpack::dtype to_dlpack(DType dtype) {
  return {static_cast<uint8_t>(info_of(dtype).dlpack), static_cast<uint8_t>(8 * size_of(dtype)), 1};
}

/// Holds one problem at a time: tensors die with the making of the next.
Arena& arena() {
  static Arena instance;
  return instance;
}

nb::object to_torch(const Tensor& tensor) {
  const std::vector<size_t> shape(tensor.shape, tensor.shape + tensor.rank);
  return Array(tensor.data, shape.size(), shape.data(), nb::handle(), tensor.strides,
               to_dlpack(tensor.dtype))
      .cast(nb::rv_policy::reference);
}

nb::dict tensors(const Problem& problem, bool written) {
  nb::dict named;
  for (const TensorField& field : problem.call.operation().tensors) {
    const Tensor& tensor = problem.call.tensor(field);
    if (tensor.present() && (written ? field.is_written() : field.is_read())) {
      named[field.name] = to_torch(tensor);
    }
  }
  return named;
}

nb::list describe_rows() {
  nb::list list;
  for (const Row& row : cpu_rows()) {
    const Result result = describe(row, {});
    list.append(nb::make_tuple(result.op, result.variant, result.size, result.dtype, result.math,
                               row.has_default_math()));
  }
  return list;
}

Context context_of(const std::string& target, int threads) {
  Context context{.threads = threads};
  require(parse("target", target, context.target));
  return context;
}

Call in_flavour(const Problem& problem, const std::string& math) {
  Call call = problem.call;
  if (!math.empty()) require(call.set_choice("math", math));
  return call;
}

void bind_problem(nb::module_& module) {
  nb::class_<Problem>(module, "Problem")
      .def("__init__",
           [](Problem* self, size_t row) {
             arena().clear();
             new (self) Problem(cpu_rows().at(row), arena());
           })
      .def("inputs", [](const Problem& self) { return tensors(self, false); })
      .def("outputs", [](const Problem& self) { return tensors(self, true); })
      .def("restore", &Problem::restore)
      .def("verify",
           [](Problem& self, const std::string& math, const std::string& target, int threads) {
             self.call = in_flavour(self, math);
             verify(self, context_of(target, threads));
           })
      .def(
          "contender",
          [](const Problem& self, const std::string& math, const std::string& target, int threads) {
            return contender_for(self, in_flavour(self, math), context_of(target, threads));
          },
          nb::keep_alive<0, 1>());
}

#ifdef LASTBIT_BENCH_WITH_GGML
Tensor from_torch(const Array& array) {
  const auto rank = static_cast<int>(array.ndim());
  for (const DType dtype : kAllDTypes) {
    if (to_dlpack(dtype) != array.dtype()) continue;
    return Tensor::strided(array.data(), dtype, {array.shape_ptr(), rank},
                           {array.stride_ptr(), rank});
  }
  cases::fail("expected ", cases::python_names(), ", got another dtype");
}

void bind_ggml(nb::module_& module) {
  module.attr("ggml_version") = ggml_version();
  nb::class_<GgmlGraph>(module, "GgmlGraph")
      .def(
          "__init__",
          [](GgmlGraph* self, const std::string& op, const nb::list& inputs, int threads) {
            std::vector<Tensor> views;
            for (const nb::handle input : inputs)
              views.push_back(from_torch(nb::cast<Array>(input)));
            new (self) GgmlGraph(op, views, threads, arena());
          },
          nb::keep_alive<1, 3>())
      .def("run",
           [](GgmlGraph& self) {
             self.run();
             nb::list outputs;
             for (const Tensor& output : self.outputs()) outputs.append(to_torch(output));
             return outputs;
           })
      .def(
          "contender", [](GgmlGraph& self) { return repeated([&self] { self.run(); }); },
          nb::keep_alive<0, 1>());
}
#endif

void bind(nb::module_& module) {
  module.def("rows", describe_rows);
  module.def("time_row", time_row);
  nb::class_<Contender>(module, "Contender")
      .def(nb::init<std::function<void(int64_t)>, std::function<void()>>());
  bind_problem(module);
#ifdef LASTBIT_BENCH_WITH_GGML
  bind_ggml(module);
#else
  module.attr("ggml_version") = nb::none();
#endif
}

}  // namespace
}  // namespace lastbit::bench

NB_MODULE(lastbit_peers, module) { lastbit::bench::bind(module); }
