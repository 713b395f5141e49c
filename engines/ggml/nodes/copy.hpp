#pragma once

// Copies between views, and of rows by their indices. Those that round are the library's.

#include <cstddef>
#include <cstdint>

#include "plan.hpp"

namespace lastbit::ggml {

/// A tensor of any type. The view of a quantised one has the bytes of its rows.
struct Stored {
  Tensor view;
  ggml_type type;

  static Stored of(const ggml_tensor* tensor);
  /// Dense temporary memory for elements of this shape.
  static Stored temporary(Plan& plan, ggml_type type, Dims shape);
};

/// Where row `row` begins, if the rows of all leading axes are counted in order.
std::byte* row_at(const Tensor& tensor, int64_t row);

/// Element `position` of row `row` of an i32 or i64 tensor.
int64_t index_at(const Tensor& indices, int64_t row, int64_t position);

/// Copies between views of one shape. A float becomes an integer by truncation, and saturates.
void copy(Plan& plan, const Tensor& from, const Tensor& to);
/// Also decodes any quantised type to float32, and encodes that as Q8_0.
void copy(Plan& plan, const Stored& from, const Stored& to);
/// Fills `to` with copies of `tile`, each of whose lengths divides that of `to`.
void copy_tiled(Plan& plan, const Tensor& tile, const Tensor& to);
/// Copies at once between views of one shape and dtype.
void move(const Context& context, const Tensor& from, const Tensor& to);

/// Refuses an index below `least`, or from `count` on.
void check_indices(const Tensor& indices, int64_t least, int64_t count);

/// y[..., i, :] = table[..., indices[..., i], :], in one dtype and with dense rows. This and
/// `scatter` refuse an index out of range before they write anything.
void gather(Plan& plan, const Tensor& table, const Tensor& indices, const Tensor& y);
void gather(const Context& context, const Tensor& table, const Tensor& indices, const Tensor& y);
/// table[..., indices[..., i], :] = x[..., i, :]. Of rows with one index, the last stays.
void scatter(Plan& plan, const Tensor& x, const Tensor& indices, const Tensor& table);

}  // namespace lastbit::ggml
