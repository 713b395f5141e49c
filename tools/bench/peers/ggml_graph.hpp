#pragma once

#include <ggml-cpu.h>
#include <ggml.h>

#include <memory>
#include <string_view>
#include <vector>

#include "memory.hpp"

namespace lastbit::bench {

/// An operation as ggml's CPU backend runs it, allocated and planned once.
class GgmlGraph {
 public:
  /// The inputs are in the order and the layouts that the operation's peers.py prepares.
  GgmlGraph(std::string_view op, const std::vector<Tensor>& inputs, int threads, Arena& arena);

  void run();
  /// Each of rank 4.
  const std::vector<Tensor>& outputs() const { return outputs_; }

 private:
  std::unique_ptr<ggml_context, void (*)(ggml_context*)> context_;
  std::unique_ptr<ggml_threadpool, void (*)(ggml_threadpool*)> pool_;
  ggml_cgraph* graph_;
  ggml_cplan plan_{};
  std::vector<Tensor> outputs_;
};

}  // namespace lastbit::bench
