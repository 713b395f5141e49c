#include "decoded.hpp"

#include <algorithm>
#include <map>
#include <string>
#include <utility>
#include <vector>

#include "nodes/copy.hpp"
#include "parallel.hpp"
#include "tensors.hpp"

namespace lastbit::ggml {
namespace {

/// So many rows of a weight are decoded at a time, and stay in the cache.
constexpr int64_t kRows = 48;

void decoded_matmul(const Tensor& x, const Tensor& weight, const Tensor& y, ggml_type type,
                    const Context& context) {
  const ggml_to_float_t decode = ggml_get_type_traits(type)->to_float;
  const int64_t terms = x.width();
  const auto multiply_piece = [&](int64_t piece, const Context& alone) {
    const int64_t begin = piece * kRows;
    const int64_t count = std::min(kRows, weight.rows() - begin);
    thread_local std::vector<float> room;
    room.resize(std::max(room.size(), static_cast<size_t>(count * terms)));
    for (int64_t row = 0; row < count; ++row) {
      decode(row_at(weight, begin + row), room.data() + row * terms, terms);
    }
    const Tensor decoded =
        Tensor::contiguous(room.data(), DType::u8, {count, terms * size_of(DType::f32)});
    return quantized_matmul({.x = x,
                             .weight = decoded,
                             .y = y.slice(1, begin, begin + count),
                             .format = WeightFormat::f32},
                            alone);
  };
  call_in_parallel(context, (weight.rows() + kRows - 1) / kRows, kRows * terms * x.rows(),
                   multiply_piece);
}

float* row_of(const Tensor& tensor, std::pair<int64_t, int64_t> at) {
  return static_cast<float*>(
      tensor.select(0, at.first).select(0, at.second % tensor.shape[1]).data);
}

}  // namespace

void require_decodable(const ggml_tensor& node) {
  const ggml_type type = node.src[0]->type;
  if (ggml_get_type_traits(type)->to_float == nullptr) {
    refuse(std::string("expected weights that ggml can decode, got ") + ggml_type_name(type));
  }
  require(node.src[1]->type == GGML_TYPE_F32 && ggml_is_contiguous_rows(node.src[1]),
          "float32 rows without gaps");
}

void decoded_expert_matmul(const ExpertMatmulArgs& args, ggml_type type, const Context& context) {
  std::map<int64_t, std::vector<std::pair<int64_t, int64_t>>> rows_by_expert;
  for (int64_t token = 0; token < args.y.shape[0]; ++token) {
    for (int64_t choice = 0; choice < args.y.shape[1]; ++choice) {
      const int64_t expert = index_at(args.experts, token, choice);
      require(expert >= 0 && expert < args.weight.shape[0], "experts that the weight has");
      rows_by_expert[expert].emplace_back(token, choice);
    }
  }
  const int64_t terms = args.x.width();
  const int64_t columns = args.y.width();
  for (const auto& [expert, rows] : rows_by_expert) {
    std::vector<float> x;
    std::vector<float> y(rows.size() * static_cast<size_t>(columns));
    for (const auto& at : rows) x.insert(x.end(), row_of(args.x, at), row_of(args.x, at) + terms);
    decoded_matmul(Tensor::contiguous(x.data(), DType::f32, {std::ssize(rows), terms}),
                   args.weight.select(0, expert),
                   Tensor::contiguous(y.data(), DType::f32, {std::ssize(rows), columns}), type,
                   context);
    const float* from = y.data();
    for (const auto& at : rows) {
      std::copy_n(std::exchange(from, from + columns), columns, row_of(args.y, at));
    }
  }
}

}  // namespace lastbit::ggml
