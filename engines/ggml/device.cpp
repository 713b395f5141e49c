// What ggml finds when it loads the library: the registry's entry, and its device.

#include "device.hpp"

#include <ggml-backend-impl.h>
#include <unistd.h>

#include <string_view>

#include "backend.hpp"
#include "buffers.hpp"
#include "planner.hpp"
#include "settings.hpp"
#include "version.hpp"

namespace lastbit::ggml {
namespace {

constexpr const char* kName = "lastbit";

ggml_backend_buffer_type_t* further_buffer_types(ggml_backend_dev_t /*device*/) {
  static ggml_backend_buffer_type_t types[] = {host_buffer_type(), nullptr};
  return types;
}

/// llama.cpp tries a weight in an empty buffer of each type in turn. If a tied embedding is
/// declined in the first, it joins the input embedding in the host type, and the two become one
/// tensor.
bool would_store_twice(const ggml_tensor& node) {
  const ggml_tensor* const weight = node.src[0];
  return node.op == GGML_OP_MUL_MAT && is_token_embedding(*weight) && weight->buffer != nullptr &&
         weight->buffer->buft == device_buffer_type() && weight->buffer->size == 0;
}

ggml_backend_reg_t registry_entry() {
  static ggml_backend_reg entry = [] {
    ggml_backend_reg made{GGML_BACKEND_API_VERSION, {}, nullptr};
    made.iface.get_name = [](ggml_backend_reg_t) { return kName; };
    made.iface.get_device_count = [](ggml_backend_reg_t) -> size_t { return 1; };
    made.iface.get_device = [](ggml_backend_reg_t, size_t) { return device(); };
    made.iface.get_proc_address = [](ggml_backend_reg_t, const char* name) -> void* {
      using std::operator""sv;
      if (name == "ggml_backend_set_n_threads"sv) return reinterpret_cast<void*>(set_threads);
      if (name == "ggml_backend_set_abort_callback"sv) return reinterpret_cast<void*>(set_abort);
      if (name == "ggml_backend_dev_get_extra_bufts"sv) {
        return reinterpret_cast<void*>(further_buffer_types);
      }
      return nullptr;
    };
    return made;
  }();
  return &entry;
}

/// As for ggml's CPU device, all memory counts as free.
void get_memory(ggml_backend_dev_t /*device*/, size_t* free, size_t* total) {
  *free = *total = static_cast<size_t>(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE));
}

void get_properties(ggml_backend_dev_t self, ggml_backend_dev_props* properties) {
  properties->name = kName;
  properties->description = kName;
  properties->type = self->iface.get_type(self);
  get_memory(self, &properties->memory_free, &properties->memory_total);
  // Without `mmap_support`, the file does not stay in memory beside its packed copy.
  properties->caps.host_buffer = true;
}

ggml_backend_device make_device() {
  ggml_backend_device made{{}, registry_entry(), nullptr};
  ggml_backend_device_i& functions = made.iface;
  functions.get_name = functions.get_description = [](ggml_backend_dev_t) { return kName; };
  functions.get_memory = get_memory;
  // Only a GPU is given whole layers, with their caches.
  functions.get_type = [](ggml_backend_dev_t) { return GGML_BACKEND_DEVICE_TYPE_GPU; };
  functions.get_props = get_properties;
  functions.init_backend = [](ggml_backend_dev_t, const char*) { return new_backend(); };
  functions.get_buffer_type = [](ggml_backend_dev_t) { return device_buffer_type(); };
  functions.get_host_buffer_type = [](ggml_backend_dev_t) { return host_buffer_type(); };
  functions.supports_op = [](ggml_backend_dev_t, const ggml_tensor* node) {
    return !would_store_twice(*node) && !why_declined(*node);
  };
  functions.supports_buft = [](ggml_backend_dev_t, ggml_backend_buffer_type_t type) {
    return can_read(type);
  };
  return made;
}

}  // namespace

ggml_backend_dev_t device() {
  static ggml_backend_device made = make_device();
  return &made;
}

bool can_read(ggml_backend_buffer_type_t type) {
  // llama.cpp's cache of experts relies on being asked to copy from the CPU's own type.
  if (type == ggml_backend_cpu_buffer_type()) return false;
  return type == device_buffer_type() || ggml_backend_buft_is_host(type);
}

}  // namespace lastbit::ggml

extern "C" [[gnu::visibility("default")]] ggml_backend_reg_t ggml_backend_init() {
  namespace engine = lastbit::ggml;
  try {
    engine::require_same_ggml();
    engine::settings();
    return engine::registry_entry();
  } catch (const std::exception& error) {
    engine::report(std::string("not loaded: ") + error.what());
    return nullptr;
  }
}
