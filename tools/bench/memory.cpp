#include "memory.hpp"

#include <sys/mman.h>

#include <stdexcept>

namespace lastbit::bench {
namespace {

constexpr size_t kAddressSpace = sizeof(size_t) > 4 ? size_t{7} << 30 : size_t{3} << 29;
constexpr size_t kAlignment = 64;
constexpr size_t kPage = 4096;

}  // namespace

Arena::Arena()
    : base_(static_cast<std::byte*>(mmap(nullptr, kAddressSpace, PROT_READ | PROT_WRITE,
                                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0))) {
  if (base_ == MAP_FAILED) throw std::runtime_error("cannot reserve address space for the tensors");
}

Arena::~Arena() { munmap(base_, kAddressSpace); }

std::byte* Arena::allocate(size_t bytes) {
  if (bytes > kAddressSpace - used_) throw std::runtime_error("the tensors do not fit the arena");
  std::byte* const start = base_ + used_;
  used_ += (bytes + kAlignment - 1) / kAlignment * kAlignment;
  if (used_ > faulted_) {
    const size_t pages = (used_ - faulted_ + kPage - 1) / kPage;
    const auto threads = static_cast<size_t>(default_threads());
    on_threads(default_threads(), [&](size_t thread) {
      for (size_t page = pages * thread / threads; page < pages * (thread + 1) / threads; ++page) {
        base_[faulted_ + page * kPage] = std::byte{};
      }
    });
    faulted_ += pages * kPage;
  }
  return start;
}

Tensor Arena::allocate(DType dtype, const Dims& shape) {
  Tensor tensor = Tensor::contiguous(nullptr, dtype, shape);
  tensor.data = allocate(static_cast<size_t>(bytes_of(tensor)));
  return tensor;
}

}  // namespace lastbit::bench
