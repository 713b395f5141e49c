#include "nodes/copy.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <limits>
#include <string>

#include "lastbit/elementwise.hpp"
#include "lastbit/names.hpp"
#include "nodes/formulas.hpp"
#include "parallel.hpp"
#include "weights.hpp"

namespace lastbit::ggml {
namespace {

/// What ggml's scalar code spends on an element, in copies of one.
constexpr int64_t kScalarCost = 16;

bool has_dense_rows(const Tensor& tensor) { return tensor.step() == 1 || tensor.width() == 1; }

/// Calls body(row, first byte, bytes) for pieces of dense rows, so that threads can share long
/// ones.
template <class Body>
void for_each_piece(const Context& context, const Tensor& tensor, const Body& body) {
  constexpr int64_t kPiece = 1 << 15;
  const int64_t bytes = tensor.width() * size_of(tensor.dtype);
  const int64_t pieces = (bytes + kPiece - 1) / kPiece;
  in_parallel(context, tensor.rows() * pieces, kScalarCost + std::min(bytes, kPiece) / 4,
              [&](int64_t begin, int64_t end) {
                for (int64_t i = begin; i < end; ++i) {
                  const int64_t first = i % pieces * kPiece;
                  body(i / pieces, first, static_cast<size_t>(std::min(kPiece, bytes - first)));
                }
              });
}

/// Calls body(row of `from`, row of `to`).
template <class From, class To, class Body>
void for_each_row(const Context& context, const Tensor& from, const Tensor& to, const Body& body) {
  in_parallel(context, to.rows(), std::max(from.width(), to.width()) * kScalarCost,
              [&](int64_t begin, int64_t end) {
                for (int64_t row = begin; row < end; ++row) {
                  body(reinterpret_cast<const From*>(row_at(from, row)),
                       reinterpret_cast<To*>(row_at(to, row)));
                }
              });
}

template <class From, class To, class Cast>
void cast_elements(Plan& plan, const Tensor& from, const Tensor& to, Cast cast) {
  plan.then([=](const Context& context) {
    for_each_row<From, To>(context, from, to, [&](const From* source, To* target) {
      for (int64_t i = 0; i < to.width(); ++i)
        target[i * to.step()] = cast(source[i * from.step()]);
    });
  });
}

/// Processors differ in what they make of a float that no integer holds.
int32_t truncated(float value) {
  using Limits = std::numeric_limits<int32_t>;
  if (std::isnan(value)) return 0;
  return static_cast<int32_t>(std::clamp<double>(value, Limits::min(), Limits::max()));
}

void decode(Plan& plan, const Stored& from, const Tensor& to) {
  if (const std::optional<WeightFormat> format = format_of(from.type)) {
    for (int64_t i = 0; i < to.shape[0]; ++i) {
      for (int64_t j = 0; j < to.shape[1]; ++j) {
        plan.call(dequantize, {.weight = from.view.select(0, i).select(0, j),
                               .y = to.select(0, i).select(0, j),
                               .format = *format,
                               .terms = to.width()});
      }
    }
    return;
  }
  const ggml_to_float_t to_float = ggml_get_type_traits(from.type)->to_float;
  require(to_float != nullptr, "a type that ggml can decode");
  plan.then([=, from = from.view](const Context& context) {
    for_each_row<std::byte, float>(context, from, to, [&](const std::byte* source, float* target) {
      to_float(source, target, to.width());
    });
  });
}

/// ggml's plain encoder of Q8_0 has no product that is added to anything, so no compiler can fuse
/// one, and IEEE arithmetic fixes its bits. That does not hold for the other formats.
void encode(Plan& plan, const Tensor& from, const Stored& to) {
  if (to.type != GGML_TYPE_Q8_0) {
    refuse(std::string("expected to write f32, f16, bf16 or q8_0, got ") + ggml_type_name(to.type));
  }
  const ggml_from_float_t from_float = ggml_get_type_traits(to.type)->from_float_ref;
  plan.then([=, to = to.view](const Context& context) {
    for_each_row<float, std::byte>(context, from, to, [&](const float* source, std::byte* target) {
      from_float(source, target, from.width());
    });
  });
}

void check_tables(const Tensor& table, const Tensor& indices, const Tensor& rows) {
  require(is_index(indices.dtype), "indices of i32 or i64");
  require(has_dense_rows(table) && has_dense_rows(rows), "rows without gaps");
}

/// The row of `table` that row `row` of the listed rows stands for.
std::byte* listed_row(const Tensor& table, const Tensor& indices, int64_t row) {
  const int64_t list = row / indices.width();
  const int64_t index = index_at(indices, list, row % indices.width());
  return row_at(table, list * table.shape[table.rank - 2] + index);
}

}  // namespace

Stored Stored::of(const ggml_tensor* tensor) {
  return {ggml_is_quantized(tensor->type) ? bytes_of(tensor) : ggml::view(tensor), tensor->type};
}

Stored Stored::temporary(Plan& plan, ggml_type type, Dims shape) {
  if (const std::optional<DType> dtype = dtype_of(type))
    return {plan.temporary(*dtype, shape), type};
  int64_t& width = shape.values[shape.rank - 1];
  require(width % ggml_blck_size(type) == 0, "rows of whole blocks");
  width = static_cast<int64_t>(ggml_row_size(type, width));
  return {plan.temporary(DType::u8, shape), type};
}

std::byte* row_at(const Tensor& tensor, int64_t row) {
  int64_t offset = 0;
  for (int axis = tensor.rank - 2; row > 0; --axis) {
    const bool is_last = row < tensor.shape[axis];  // Which spares a division.
    offset += (is_last ? row : row % tensor.shape[axis]) * tensor.strides[axis];
    row = is_last ? 0 : row / tensor.shape[axis];
  }
  return static_cast<std::byte*>(tensor.data) + offset * size_of(tensor.dtype);
}

int64_t index_at(const Tensor& indices, int64_t row, int64_t position) {
  const void* const first = row_at(indices, row);
  const int64_t at = position * indices.step();
  return indices.dtype == DType::i64 ? static_cast<const int64_t*>(first)[at]
                                     : static_cast<const int32_t*>(first)[at];
}

void check_indices(const Tensor& indices, int64_t least, int64_t count) {
  for (int64_t row = 0; row < indices.rows(); ++row) {
    for (int64_t i = 0; i < indices.width(); ++i) {
      const int64_t index = index_at(indices, row, i);
      if (index >= least && index < count) continue;
      refuse("expected indices from " + std::to_string(least) + " to " + std::to_string(count - 1) +
             ", got " + std::to_string(index));
    }
  }
}

void move(const Context& context, const Tensor& from, const Tensor& to) {
  const auto size = static_cast<size_t>(size_of(to.dtype));
  if (has_dense_rows(from) && has_dense_rows(to)) {
    return for_each_piece(context, to, [&](int64_t row, int64_t first, size_t bytes) {
      std::memmove(row_at(to, row) + first, row_at(from, row) + first, bytes);
    });
  }
  for_each_row<std::byte, std::byte>(
      context, from, to, [&](const std::byte* source, std::byte* target) {
        for (int64_t i = 0; i < to.width() * size_of(to.dtype); i += size_of(to.dtype)) {
          std::memmove(target + i * to.step(), source + i * from.step(), size);
        }
      });
}

void copy(Plan& plan, const Tensor& from, const Tensor& to) {
  if (is_float(from.dtype) && is_float(to.dtype)) {
    plan.call(elementwise, {.x = from, .y = to, .function = Function::identity});
  } else if (from.dtype == to.dtype) {
    plan.then([=](const Context& context) { move(context, from, to); });
  } else if (from.dtype == DType::i32 && to.dtype == DType::f32) {
    cast_elements<int32_t, float>(plan, from, to, [](int32_t x) { return static_cast<float>(x); });
  } else if (from.dtype == DType::f32 && to.dtype == DType::i32) {
    cast_elements<float, int32_t>(plan, from, to, truncated);
  } else {
    refuse(std::string("lastbit lacks a cast from ") + name_of(from.dtype) + " to " +
           name_of(to.dtype));
  }
}

void copy(Plan& plan, const Stored& from, const Stored& to) {
  const bool decodes = ggml_is_quantized(from.type);
  const bool encodes = ggml_is_quantized(to.type);
  if (from.type == to.type || (!decodes && !encodes)) return copy(plan, from.view, to.view);
  const Tensor& floats = decodes ? to.view : from.view;
  require(floats.dtype == DType::f32 && has_dense_rows(floats),
          "float32 rows without gaps beside quantised ones");
  decodes ? decode(plan, from, floats) : encode(plan, floats, to);
}

void copy_tiled(Plan& plan, const Tensor& tile, const Tensor& to) {
  for_each_tiling(to, tile, to, [&](const Tensor& /*x*/, const Tensor& from, const Tensor& part) {
    copy(plan, from, part);
  });
}

void gather(const Context& context, const Tensor& table, const Tensor& indices, const Tensor& y) {
  check_indices(indices, 0, table.shape[table.rank - 2]);
  for_each_piece(context, y, [&](int64_t row, int64_t first, size_t bytes) {
    std::memcpy(row_at(y, row) + first, listed_row(table, indices, row) + first, bytes);
  });
}

void gather(Plan& plan, const Tensor& table, const Tensor& indices, const Tensor& y) {
  check_tables(table, indices, y);
  plan.then([=](const Context& context) { gather(context, table, indices, y); });
}

void scatter(Plan& plan, const Tensor& x, const Tensor& indices, const Tensor& table) {
  check_tables(table, indices, x);
  // On one thread, since indices may repeat.
  plan.then([=](const Context& /*context*/) {
    check_indices(indices, 0, table.shape[table.rank - 2]);
    const auto bytes = static_cast<size_t>(x.width() * size_of(x.dtype));
    for (int64_t row = 0; row < x.rows(); ++row) {
      std::memcpy(listed_row(table, indices, row), row_at(x, row), bytes);
    }
  });
}

}  // namespace lastbit::ggml
