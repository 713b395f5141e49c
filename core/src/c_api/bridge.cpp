#include "c_api/bridge.hpp"

#include <algorithm>
#include <cstring>

namespace lastbit::detail::c_api {
namespace {

Status expected(const char* function, const char* argument) {
  Status status(Code::invalid_argument);
  status << function << ": " << argument << ": expected ";
  return status;
}

}  // namespace

void initialise(void* given, size_t size, const void* defaults, size_t known) {
  if (given == nullptr || size < kHeaderBytes) return;
  std::memset(given, 0, size);
  if (defaults != nullptr) std::memcpy(given, defaults, std::min(size, known));
  *static_cast<uint64_t*>(given) = size;
}

bool refuse(const char* function, const char* argument, const char* expected, const char* got,
            lb_error* error) {
  report(c_api::expected(function, argument) << expected << ", got " << got, error);
  return false;
}

bool check_size(const char* function, const char* argument, const void* given, size_t least,
                size_t known, lb_error* error) {
  // A struct that was never initialised must not send the search for zeros far past its end.
  constexpr uint64_t kMaxGrowth = 4096;
  if (given == nullptr) return refuse(function, argument, "a struct", "a null pointer", error);
  const uint64_t size = *static_cast<const uint64_t*>(given);
  if (size < least || size > known + kMaxGrowth || size % alignof(Sized<Context>) != 0) {
    report(expected(function, argument)
               << "the struct_size that its init function sets, got " << static_cast<int64_t>(size),
           error);
    return false;
  }
  for (size_t offset = known; offset < size; ++offset) {
    if (static_cast<const uint8_t*>(given)[offset] != 0) {
      return refuse(function, argument, "only members that this release knows", "a newer one",
                    error);
    }
  }
  return true;
}

bool read_context(const char* function, const lb_context* given, Context& context,
                  lb_error* error) {
  if (given == nullptr) return true;
  if (!check_size(function, "context", given, kHeaderBytes + 1, sizeof *given, error)) return false;
  const auto size = static_cast<size_t>(std::min<uint64_t>(given->struct_size, sizeof *given));
  std::memcpy(static_cast<void*>(&context),
              reinterpret_cast<const std::byte*>(given) + kHeaderBytes, size - kHeaderBytes);
  return true;
}

lb_code report(const Status& status, lb_error* error) {
  static_assert(Status::kCapacity <= sizeof error->message);
  for (size_t i = 0; error != nullptr; ++i) {
    error->message[i] = status.message()[i];
    if (error->message[i] == '\0') break;
  }
  return static_cast<lb_code>(status.code());
}

}  // namespace lastbit::detail::c_api
