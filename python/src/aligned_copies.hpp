#pragma once

// The kernels need elements that are aligned to their size. A checkpoint that is mapped from a file
// with an unpadded header, as GPT-2's is, has none.

#ifdef __linux__
#include <sys/mman.h>
#endif

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <memory>
#include <vector>

#include "lastbit/catalog.hpp"

namespace lastbit::python {

inline bool is_misaligned(const Tensor& view) {
  const auto excess = static_cast<uintptr_t>(size_of(view.dtype) - 1);
  return (reinterpret_cast<uintptr_t>(view.data) & excess) != 0 && view.device == Device::cpu;
}

/// Filling fresh small pages takes several times as long as the copy itself.
inline void prefer_huge_pages([[maybe_unused]] char* begin, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  constexpr size_t kHugePage = size_t{2} << 20;
  void* first = begin;
  if (std::align(kHugePage, kHugePage, first, bytes) != nullptr) {
    madvise(first, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
  }
#endif
}

/// Points a call's misaligned tensors at copies. Tensors that share memory share a copy, so the
/// call still sees which of them overlap or are updated in place.
class AlignedCopies {
 public:
  explicit AlignedCopies(Call& call) {
    for (const TensorField& field : call.operation().tensors) {
      Tensor& view = call.tensor(field);
      if (view.size() > 0 && is_misaligned(view)) add(view, field.is_written());
    }
    for (Region& region : regions_) {
      region.copy = std::make_unique_for_overwrite<char[]>(region.bytes());
      prefer_huge_pages(region.copy.get(), region.bytes());
      std::memcpy(region.copy.get(), region.begin, region.bytes());
      for (Tensor* view : region.views) {
        view->data = region.copy.get() + (static_cast<char*>(view->data) - region.begin);
      }
    }
  }

  void write_back() const {
    for (const Region& region : regions_) {
      if (region.written) std::memcpy(region.begin, region.copy.get(), region.bytes());
    }
  }

 private:
  struct Region {
    char* begin;
    char* end;
    bool written;
    std::vector<Tensor*> views;
    std::unique_ptr<char[]> copy;

    size_t bytes() const { return static_cast<size_t>(end - begin); }
  };

  void add(Tensor& view, bool written) {
    char* const first = static_cast<char*>(view.data);
    Region region{first, first + size_of(view.dtype), written, {&view}, nullptr};
    for (int axis = 0; axis < view.rank; ++axis) {
      const int64_t span = view.strides[axis] * (view.shape[axis] - 1) * size_of(view.dtype);
      (span < 0 ? region.begin : region.end) += span;
    }
    std::erase_if(regions_, [&](const Region& other) {
      if (other.end <= region.begin || region.end <= other.begin) return false;
      region.begin = std::min(region.begin, other.begin);
      region.end = std::max(region.end, other.end);
      region.written = region.written || other.written;
      region.views.insert(region.views.end(), other.views.begin(), other.views.end());
      return true;
    });
    regions_.push_back(std::move(region));
  }

  std::vector<Region> regions_;
};

}  // namespace lastbit::python
