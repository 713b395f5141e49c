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
#include <utility>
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
      if (view.size() > 0 && is_misaligned(view)) {
        add(view);
        if (field.is_written()) written_.emplace_back(&view, static_cast<char*>(view.data));
      }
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

  /// Element by element, since the gaps of a view may be another thread's.
  void write_back() const {
    for (const auto& [view, home] : written_) {
      copy_elements(*view, 0, static_cast<const char*>(view->data), home);
    }
  }

 private:
  struct Region {
    char* begin;
    char* end;
    std::vector<Tensor*> views;
    std::unique_ptr<char[]> copy;

    size_t bytes() const { return static_cast<size_t>(end - begin); }
  };

  static void copy_elements(const Tensor& view, int axis, const char* from, char* to) {
    const int64_t element = size_of(view.dtype);
    if (axis == view.rank || (axis == view.rank - 1 && view.step() == 1)) {
      std::memcpy(to, from,
                  static_cast<size_t>(axis == view.rank ? element : element * view.width()));
      return;
    }
    for (int64_t i = 0; i < view.shape[axis]; ++i) {
      const int64_t offset = i * view.strides[axis] * element;
      copy_elements(view, axis + 1, from + offset, to + offset);
    }
  }

  void add(Tensor& view) {
    char* const first = static_cast<char*>(view.data);
    Region region{first, first + size_of(view.dtype), {&view}, nullptr};
    for (int axis = 0; axis < view.rank; ++axis) {
      const int64_t span = view.strides[axis] * (view.shape[axis] - 1) * size_of(view.dtype);
      (span < 0 ? region.begin : region.end) += span;
    }
    std::erase_if(regions_, [&](const Region& other) {
      if (other.end <= region.begin || region.end <= other.begin) return false;
      region.begin = std::min(region.begin, other.begin);
      region.end = std::max(region.end, other.end);
      region.views.insert(region.views.end(), other.views.begin(), other.views.end());
      return true;
    });
    regions_.push_back(std::move(region));
  }

  std::vector<Region> regions_;
  std::vector<std::pair<const Tensor*, char*>> written_;  // With where each belongs.
};

}  // namespace lastbit::python
