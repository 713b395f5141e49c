#pragma once

// A plan is the list of the library's calls that compute a graph. llama.cpp runs one graph for many
// tokens, so the nodes are translated once, and a step only goes through that list.

#include <ggml.h>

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
  /// A place for a lasting tensor that several nodes share. It is absent until one assigns it. The
  /// key is the bytes of a string literal, of pointers to ggml's tensors, and of parameters.
  template <class... Parts>
  Tensor& shared(const Parts&... parts) {
    std::string key;
    // NOLINTNEXTLINE(bugprone-sizeof-expression)
    (key.append(reinterpret_cast<const char*>(&parts), sizeof parts), ...);
    return shared_[key];
  }

  bool only_checks() const { return temporaries_ == nullptr; }
  /// The following calls belong to `node`.
  void begin(const ggml_tensor& node);
  /// Returns false if `is_aborted` said so between two calls.
  bool run(const Context& context, const std::function<bool()>& is_aborted) const;

 private:
  struct Step {
    const ggml_tensor* node;
    Work work;
  };

  Arena* temporaries_ = nullptr;
  Arena* lasting_ = nullptr;
  const ggml_tensor* node_ = nullptr;
  std::vector<Step> steps_;
  std::map<std::string, Tensor> shared_;
};

/// "ADD 'l_out-3': " and the reason.
std::string describe(const ggml_tensor& node, const std::string& reason);

}  // namespace lastbit::ggml
