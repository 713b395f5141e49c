#pragma once

// A plan is the list of the library's calls that compute a graph. llama.cpp runs one graph for many
// tokens, so the nodes are translated once, and a step only goes through that list.

#include <ggml.h>

#include <any>
#include <functional>
#include <map>
#include <string>
#include <type_traits>
#include <vector>

#include "lastbit/context.hpp"
#include "memory.hpp"
#include "tensors.hpp"

namespace lastbit::ggml {

class Plan {
 public:
  using Work = std::function<void(const Context& context)>;

  /// A plan that only checks: it keeps no call, and its memory is null.
  Plan() = default;
  /// Takes over both arenas from any plan that used them before.
  Plan(Arena& temporaries, Arena& lasting);

  /// Adds a call, as in `plan.call(rms_norm, {.x = x, .y = y})`. A plan that only checks refuses
  /// the arguments that the operation would.
  template <class Args>
  void call(Status (*operation)(const Args&, const Context&),
            const std::type_identity_t<Args>& args) {
    if (only_checks()) {
      size_t bytes = 0;
      require(scratch_size(args, Context{}, bytes));
    } else {
      then([operation, args](const Context& context) { require(operation(args, context)); });
    }
  }

  /// Adds work that reads a tensor's values, which a translation itself must never do. It captures
  /// by value, and may refuse.
  void then(Work work);

  /// Dense memory for the calls of the current node.
  Tensor temporary(DType dtype, const Dims& shape);
  /// Dense memory that nothing else in the plan shares. What a translation writes there stays, so
  /// it can hold constants; `data` is null in a plan that only checks.
  Tensor lasting(DType dtype, const Dims& shape);
  /// A place for what several nodes share: usually a lasting tensor, absent until one assigns it.
  /// The key is the bytes of a string literal, of pointers to ggml's tensors, and of parameters.
  template <class Value = Tensor, class... Parts>
  Value& shared(const Parts&... parts) {
    std::string key;
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    (key.append(reinterpret_cast<const char*>(&parts), sizeof parts), ...);
    std::any& value = shared_[key];
    return value.has_value() ? std::any_cast<Value&>(value) : value.emplace<Value>();
  }

  bool only_checks() const { return temporaries_ == nullptr; }
  /// The following calls belong to `node`.
  void begin(const ggml_tensor& node);
  /// Returns false if `is_aborted(state)`, which may be null, said so between two calls.
  bool run(const Context& context, ggml_abort_callback is_aborted, void* state) const;

 private:
  struct Step {
    const ggml_tensor* node;
    Work work;
  };

  Arena* temporaries_ = nullptr;
  Arena* lasting_ = nullptr;
  const ggml_tensor* node_ = nullptr;
  std::vector<Step> steps_;
  std::map<std::string, std::any> shared_;
};

/// A refusal that has reached its node: "ADD 'l_out-3': " and the reason.
class NodeRefusal : public std::runtime_error {
 public:
  NodeRefusal(const ggml_tensor& node, const std::string& reason)
      : std::runtime_error(std::string(ggml_op_desc(&node)) + " '" + node.name + "': " + reason) {}
};

}  // namespace lastbit::ggml
