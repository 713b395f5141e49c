#include "buffers.hpp"

#include <ggml-backend-impl.h>

#include <algorithm>
#include <cstring>
#include <new>
#include <span>
#include <string_view>
#include <vector>

#include "device.hpp"
#include "joint_products.hpp"

namespace lastbit::ggml {
namespace {

Buffer& own(ggml_backend_buffer_t buffer) { return *static_cast<Buffer*>(buffer->context); }

std::span<std::byte> range(const ggml_tensor* tensor, size_t offset, size_t size) {
  return {static_cast<std::byte*>(tensor->data) + offset, size};
}

void fill(ggml_backend_buffer_t buffer, std::span<std::byte> bytes, uint8_t value) {
  own(buffer).layouts.write(bytes, [&] { std::memset(bytes.data(), value, bytes.size()); });
}

ggml_backend_buffer_t allocate(ggml_backend_buffer_type_t type, size_t size) try {
  ggml_backend_buffer_i functions{};
  functions.free_buffer = [](ggml_backend_buffer_t buffer) { delete &own(buffer); };
  functions.get_base = [](ggml_backend_buffer_t buffer) -> void* {
    return own(buffer).pages.data();
  };
  functions.memset_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor* tensor, uint8_t value,
                               size_t offset,
                               size_t count) { fill(buffer, range(tensor, offset, count), value); };
  functions.set_tensor = [](ggml_backend_buffer_t buffer, ggml_tensor* tensor, const void* data,
                            size_t offset, size_t count) {
    const auto bytes = range(tensor, offset, count);
    own(buffer).layouts.write(bytes, [&] { std::memcpy(bytes.data(), data, count); });
  };
  functions.get_tensor = [](ggml_backend_buffer_t buffer, const ggml_tensor* tensor, void* data,
                            size_t offset, size_t count) {
    own(buffer).layouts.read(range(tensor, offset, count), static_cast<std::byte*>(data));
  };
  functions.clear = [](ggml_backend_buffer_t buffer, uint8_t value) {
    fill(buffer, {own(buffer).pages.data(), buffer->size}, value);
  };
  auto* const buffer = new Buffer{Pages(size)};
  buffer->pages.prefer_huge();
  return ggml_backend_buffer_init(type, functions, buffer, size);
} catch (const std::bad_alloc&) {
  return nullptr;
}

/// ggml asks so for weights and for caches. Caches get host memory, where its CPU backend can take
/// over an operation. Otherwise ggml would end the program before lastbit could give its reason.
ggml_backend_buffer_t allocate_tensors(ggml_backend_buffer_type_t type, ggml_tensor** tensors,
                                       int count) {
  const bool is_cache = std::all_of(tensors, tensors + count, [](const ggml_tensor* tensor) {
    return std::string_view(tensor->name).starts_with("cache_");
  });
  std::vector<ggml_tensor*> placed(tensors, tensors + count);
  place_joint_weights(placed);
  ggml_backend_buffer_t buffer =
      ggml_backend_buft_alloc_buffer_n(host_buffer_type(), placed.data(), count);
  if (buffer != nullptr && !is_cache) buffer->buft = type;
  return buffer;
}

ggml_backend_buffer_type make_type(bool is_host) {
  ggml_backend_buffer_type type{};
  type.iface.get_name = [](ggml_backend_buffer_type_t self) {
    return self == host_buffer_type() ? "lastbit_host" : "lastbit";
  };
  type.iface.alloc_buffer = allocate;
  type.iface.get_alignment = [](ggml_backend_buffer_type_t) { return kAlignment; };
  if (is_host) {
    type.iface.is_host = [](ggml_backend_buffer_type_t) { return true; };
  } else {
    type.iface.alloc_buffer_n = allocate_tensors;
  }
  type.device = device();
  return type;
}

}  // namespace

ggml_backend_buffer_type_t device_buffer_type() {
  static ggml_backend_buffer_type type = make_type(false);
  return &type;
}

ggml_backend_buffer_type_t host_buffer_type() {
  static ggml_backend_buffer_type type = make_type(true);
  return &type;
}

Buffer* buffer_of(const ggml_tensor& tensor) {
  ggml_backend_buffer_t buffer = tensor.buffer;
  if (buffer == nullptr || buffer->buft->iface.alloc_buffer != allocate) return nullptr;
  return static_cast<Buffer*>(buffer->context);
}

}  // namespace lastbit::ggml
