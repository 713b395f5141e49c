#include "memory.hpp"

#include <ggml.h>
#include <sys/mman.h>

#include <algorithm>
#include <new>
#include <utility>

namespace lastbit::ggml {

Pages::Pages(size_t size) : data_(nullptr, Unmap{std::max<size_t>(size, 1)}) {
  void* const mapped =
      mmap(nullptr, this->size(), PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapped == MAP_FAILED) throw std::bad_alloc();
  data_.reset(static_cast<std::byte*>(mapped));
}

void Pages::prefer_huge() const {
#ifdef MADV_HUGEPAGE
  madvise(data(), size(), MADV_HUGEPAGE);
#endif
}

void Pages::Unmap::operator()(std::byte* data) const { munmap(data, size); }

void* Arena::take(size_t size) {
  constexpr size_t kLeastBlock = size_t{16} << 20;
  size = GGML_PAD(size, kAlignment);
  for (; block_ < blocks_.size() && size > blocks_[block_].size() - used_; ++block_) used_ = 0;
  if (block_ == blocks_.size()) blocks_.emplace_back(std::max(2 * size, kLeastBlock));
  return blocks_[block_].data() + std::exchange(used_, used_ + size);
}

}  // namespace lastbit::ggml
