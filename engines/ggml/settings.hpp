#pragma once

// What the user chooses through the environment, and what the backend says in return.

#include <ggml.h>

#include <string>

#include "lastbit/context.hpp"

namespace lastbit::ggml {

struct Settings {
  /// From LASTBIT_BACKEND, LASTBIT_TARGET and LASTBIT_EXTENSION.
  Context context;
  /// From LASTBIT_ALLOW_FALLBACK.
  bool allows_fallback = false;
};

/// Refuses a bad value, or one that this machine cannot run.
const Settings& settings();

/// Writes a line to the standard error stream. Some of llama.cpp's programs mute ggml's log.
void report(const std::string& message);

/// For a node whose bits lastbit cannot vouch for. Refuses, unless the user allows a fallback; then
/// it reports each operation and reason once.
void require_fallback(const ggml_tensor& node, const std::string& reason);

}  // namespace lastbit::ggml
