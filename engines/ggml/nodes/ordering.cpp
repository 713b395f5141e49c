// Sorting. ggml leaves ties to the C++ library; here the lower index comes first, and NaNs last.

#include <algorithm>
#include <bit>
#include <cmath>
#include <vector>

#include "nodes/copy.hpp"
#include "nodes/nodes.hpp"
#include "parallel.hpp"

namespace lastbit::ggml::nodes {
namespace {

/// An integer that sorts as the value does, with the index in its low half.
uint64_t key_of(float value, bool descending, int64_t index) {
  constexpr uint32_t kSign = 0x80000000;
  const auto bits = std::bit_cast<uint32_t>(descending ? -value : value);
  // Both zeros become kSign.
  const uint32_t rank = bits >= kSign ? 0 - bits : bits + kSign;
  return uint64_t{std::isnan(value) ? ~0U : rank} << 32 | static_cast<uint32_t>(index);
}

/// Each row of `y` gets the first indices of that row of `x` in sorted order.
void sort_rows(Plan& plan, const Tensor& x, bool descending, const Tensor& y) {
  require(x.dtype == DType::f32, "float32 values");
  plan.then([=](const Context& context) {
    constexpr int64_t kCostOfElement = 256;
    in_parallel(context, x.rows(), x.width() * kCostOfElement, [&](int64_t begin, int64_t end) {
      std::vector<uint64_t> keys(static_cast<size_t>(x.width()));
      const auto kept = keys.begin() + y.width();
      for (int64_t row = begin; row < end; ++row) {
        const auto* const values = reinterpret_cast<const float*>(row_at(x, row));
        for (int64_t i = 0; i < x.width(); ++i) {
          keys.begin()[i] = key_of(values[i * x.step()], descending, i);
        }
        std::nth_element(keys.begin(), kept, keys.end());
        std::sort(keys.begin(), kept);
        std::transform(keys.begin(), kept, reinterpret_cast<int32_t*>(row_at(y, row)),
                       [](uint64_t key) { return static_cast<int32_t>(key); });
      }
    });
  });
}

}  // namespace

void argsort(const ggml_tensor& node, Plan& plan) {
  const bool descending = parameter<int32_t>(node, 0) == GGML_SORT_ORDER_DESC;
  sort_rows(plan, view(node.src[0]), descending, view(&node));
}

void top_k(const ggml_tensor& node, Plan& plan) {
  sort_rows(plan, view(node.src[0]), true, view(&node));
}

void argmax(const ggml_tensor& node, Plan& plan) {
  sort_rows(plan, view(node.src[0], 2), true, view(&node, 1).unsqueeze(1));
}

}  // namespace lastbit::ggml::nodes
