#include "settings.hpp"

#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <set>

#include "lastbit/names.hpp"
#include "plan.hpp"

namespace lastbit::ggml {
namespace {

/// An empty variable counts as unset.
const char* variable(const char* name) {
  const char* const text = std::getenv(name);  // NOLINT(concurrency-mt-unsafe)
  return text != nullptr && *text != '\0' ? text : nullptr;
}

template <class Enum>
void read_choice(const char* name, Enum& value) {
  if (const char* const text = variable(name)) require(parse(name, text, value));
  if (value != Enum{} && !is_available(value)) {
    refuse(std::string(name) + ": expected one that this machine can run, got " + name_of(value));
  }
}

bool read_switch(const char* name) {
  constexpr const char* kValues[] = {"0", "1"};
  uint8_t value = 0;
  if (const char* const text = variable(name)) require(parse_choice(name, text, kValues, value));
  return value == 1;
}

Settings read_settings() {
  Settings read;
  read_choice("LASTBIT_BACKEND", read.context.backend);
  read_choice("LASTBIT_TARGET", read.context.target);
  read_choice("LASTBIT_EXTENSION", read.context.extension);
  if (read.context.backend == Backend::cuda) {
    refuse("LASTBIT_BACKEND: expected automatic, scalar or simd, got cuda");
  }
  // The library knows which choices go together.
  const Tensor x = Tensor::contiguous(nullptr, DType::f32, {1});
  size_t bytes = 0;
  require(scratch_size(RmsNormArgs{.x = x, .y = x}, read.context, bytes));
  read.allows_fallback = read_switch("LASTBIT_ALLOW_FALLBACK");
  return read;
}

}  // namespace

const Settings& settings() {
  static const Settings kSettings = read_settings();
  return kSettings;
}

void report(const std::string& message) { std::fprintf(stderr, "lastbit: %s\n", message.c_str()); }

void require_fallback(const ggml_tensor& node, const std::string& reason) {
  if (!settings().allows_fallback) {
    throw NodeRefusal(node, reason +
                                ". With LASTBIT_ALLOW_FALLBACK=1 the model runs, but its "
                                "logits may then vary");
  }
  static std::mutex mutex;
  static std::set<std::string> reported;
  const std::lock_guard lock(mutex);
  if (reported.insert(ggml_op_desc(&node) + reason).second) {
    report("no promise for " + std::string(NodeRefusal(node, reason).what()));
  }
}

}  // namespace lastbit::ggml
