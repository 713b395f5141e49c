#include <algorithm>

#include "backends.hpp"
#include "ops/matmul/common.hpp"
#include "ops/quantized_matmul/blocks.hpp"

namespace lastbit::detail {
namespace {

using weights::Block;
using weights::Format;
using weights::kPanelRows;
using weights::Matrix;

/// A block of activations as levels of eight bits.
struct Rounded {
  int8_t levels[weights::kMostBlockTerms];
  float scale;

  Rounded(const RowOf& x, int64_t first, int terms) {
    uint32_t largest = 0;
    for (int i = 0; i < terms; ++i) largest = std::max(largest, to_bits(x(first + i)) & ~kSignBit);
    const auto rounding = weights::Rounding::of(largest);
    for (int i = 0; i < terms; ++i) levels[i] = static_cast<int8_t>(rounding.level(x(first + i)));
    scale = rounding.scale;
  }
};

/// The dot product of a block of weights with the levels of a block of activations.
float dot(const Block& block, const Format& format, const Rounded& x) {
  float total = -0.0F;
  for (int group = 0; group < format.groups(); ++group) {
    int products = 0;
    int levels = 0;
    for (int i = group * format.group; i < (group + 1) * format.group; ++i) {
      products += block.level(i) * x.levels[i];
      levels += x.levels[i];
    }
    total = fma(static_cast<float>(products), block.scale(group), total);
    if (format.has_minimum()) total = fma(static_cast<float>(levels), block.minimum(group), total);
  }
  return total;
}

/// One row's outputs for the panel that begins at `first`. They share the rounded activations.
void multiply(const RowOf& x, const Matrix& matrix, int64_t first, const Tensor& bias,
              const RowOf& y) {
  const Format format = weights::format_of(matrix.format);
  const auto columns = static_cast<int>(std::min<int64_t>(kPanelRows, matrix.rows - first));
  float sums[kPanelRows] = {};
  for (int64_t k = 0; k < matrix.row_bytes / format.bytes; ++k) {
    if (format.is_float()) {
      for (int n = 0; n < columns; ++n)
        sums[n] = fma(x(k), Block(matrix, first + n, k).value(0), sums[n]);
    } else {
      const Rounded rounded(x, k * format.terms, format.terms);
      for (int n = 0; n < columns; ++n)
        sums[n] = fma(dot(Block(matrix, first + n, k), format, rounded), rounded.scale, sums[n]);
    }
  }
  for (int n = 0; n < columns; ++n)
    y.set(first + n, bias.present() ? sums[n] + get(bias, first + n) : sums[n]);
}

/// Calls body(row, first) for each row of `y` and the first column of each panel.
template <class Body>
void for_each_panel(const Launch& launch, const Tensor& x, const Tensor& y, const Body& body) {
  const int64_t panels = ceil_div(y.width(), kPanelRows);
  const int64_t cost = saturating_product(x.width() + 1, kPanelRows * kScalarCost);
  for_each_index(launch, y.rows() * panels, cost,
                 [&](int64_t index) { body(index / panels, index % panels * kPanelRows); });
}

}  // namespace

void reference::run(const QuantizedMatmulArgs& a, const Launch& launch) {
  const Matrix matrix = weights::matrix_at(a.weight, 0, a.format, a.layout);
  for_each_panel(launch, a.x, a.y, [&](int64_t row, int64_t first) {
    multiply(RowOf(a.x, row), matrix, first, a.bias, RowOf(a.y, row));
  });
}

void reference::run(const ExpertMatmulArgs& a, const Launch& launch) {
  const int64_t choices = a.y.shape[1];
  for_each_panel(launch, a.x, a.y, [&](int64_t row, int64_t first) {
    const int64_t expert = get_index(a.experts, row / choices, row % choices);
    const Matrix matrix =
        weights::matrix_at(a.weight, offset_of(a.weight, expert), a.format, a.layout);
    const RowOf x(a.x, a.x.shape[1] == 1 ? row / choices : row);
    multiply(x, matrix, first, {}, RowOf(a.y, row));
  });
}

void reference::run(const DequantizeArgs& a, const Launch& launch) {
  const Matrix matrix = weights::matrix_at(a.weight, 0, a.format, a.layout);
  const int terms = weights::format_of(a.format).terms;
  for_each_index(launch, a.y.rows(), saturating_product(a.terms, kScalarCost), [&](int64_t r) {
    const int64_t row = a.rows.present() ? get_index(a.rows, r) : r;
    for (int64_t k = 0; k < a.terms; k += terms) {
      const Block block(matrix, row, k / terms);
      for (int i = 0; i < terms; ++i) put(block.value(i), a.y, r, k + i);
    }
  });
}

/// A copy of one panel, so that it can be rearranged in place.
Scratch reference::scratch(const PackWeightsArgs& a) {
  return {0, static_cast<uint64_t>(saturating_product(a.weight.width(), kPanelRows))};
}

void reference::run(const PackWeightsArgs& a, const Launch& launch) {
  const auto layout = [](bool is_packed) {
    return is_packed ? WeightLayout::packed_1 : WeightLayout::gguf;
  };
  const Format format = weights::format_of(a.format);
  const int64_t bytes = a.weight.width();
  const int64_t panels = ceil_div(a.weight.shape[a.weight.rank - 2], kPanelRows);
  const auto move_panel = [&](int64_t index, uint8_t* copy) {
    const auto matrix = [&](const Tensor& t, bool is_packed) {
      return weights::matrix_at(t, product::matrix_offset(t, index / panels), a.format,
                                layout(is_packed));
    };
    const Matrix from = matrix(a.weight, a.unpack);
    const Matrix to = matrix(a.packed, !a.unpack);
    const int64_t first = index % panels * kPanelRows;
    const int64_t rows = std::min<int64_t>(kPanelRows, from.rows - first);
    for (int64_t i = 0; i < rows * bytes; ++i) copy[i] = from.at(first, i);
    const Matrix saved{copy, rows, bytes, bytes, 1, a.format, from.layout};
    for (int64_t row = 0; row < rows; ++row) {
      for (int64_t k = 0; k < bytes / format.bytes; ++k)
        Block(to, first + row, k).assign(Block(saved, row, k));
    }
  };
  const int64_t count = a.weight.rows() / a.weight.shape[a.weight.rank - 2] * panels;
  for_each_range(launch, count, bytes * kPanelRows, [&](int64_t begin, int64_t end, int worker) {
    auto* const copy = reinterpret_cast<uint8_t*>(launch.worker_scratch(worker));
    for (int64_t index = begin; index < end; ++index) move_panel(index, copy);
  });
}

}  // namespace lastbit::detail
