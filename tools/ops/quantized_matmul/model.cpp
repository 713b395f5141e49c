#include "diagnosis/model.hpp"

#include <algorithm>
#include <array>
#include <span>
#include <vector>

#include "ops/quantized_matmul/blocks.hpp"

namespace lastbit::cases {
namespace {

namespace weights = detail::weights;
using weights::Block;
using weights::kPanelRows;

/// The matrices of a case's `weight`, whose bytes a slip may have rearranged.
class Weights {
 public:
  Weights(const Subject& subject, WeightFormat format, WeightLayout layout)
      : bytes_(subject.input("weight")),
        shape_(weights::matrix_at(bytes_.view, 0, format, layout)),
        format_(weights::format_of(format)) {}

  const weights::Format& format() const { return format_; }
  int64_t rows() const { return shape_.rows; }
  int64_t blocks() const { return shape_.row_bytes / format_.bytes; }

  /// The place of a block's byte in the tensor.
  int64_t position(int64_t matrix, int64_t row, int64_t block, int byte) const {
    const int lane = lane_of(row);
    const int64_t start = (matrix * rows() + row - lane) * shape_.row_bytes;
    return start + block * format_.bytes * (shape_.is_packed(row) ? kPanelRows : 1) +
           place(row, byte);
  }

  /// Calls body(block) with a copy of one, and returns its result.
  template <class Body>
  double with_block(int64_t matrix, int64_t row, int64_t block, const Body& body) const {
    // NOLINTNEXTLINE(*-member-init): only this row's bytes are read.
    std::array<uint8_t, size_t{kPanelRows} * weights::kMostBlockBytes> copy;
    for (int i = 0; i < format_.bytes; ++i) {
      copy[static_cast<size_t>(place(row, i))] =
          static_cast<uint8_t>(bytes_.bits(position(matrix, row, block, i)));
    }
    const int64_t rows = shape_.is_packed(row) ? kPanelRows : 1;
    const weights::Matrix panel{copy.data(), rows,          format_.bytes, format_.bytes,
                                1,           shape_.format, shape_.layout};
    return body(Block(panel, lane_of(row), 0));
  }

 private:
  int lane_of(int64_t row) const {
    return shape_.is_packed(row) ? static_cast<int>(row % kPanelRows) : 0;
  }
  int place(int64_t row, int byte) const {
    return shape_.is_packed(row) ? weights::packed_place(format_, lane_of(row), byte) : byte;
  }

  const Array& bytes_;
  weights::Matrix shape_;
  weights::Format format_;
};

/// A block of activations. Its levels are part of the formula, so even float64 keeps them.
struct Levels {
  std::vector<int> values;
  double scale;

  Levels(Arithmetic& a, const Array& x, int64_t first, int terms) {
    std::vector<float> given;
    uint32_t largest = 0;
    for (int i = 0; i < terms; ++i) {
      given.push_back(static_cast<float>(a.load(x, first + i)));
      largest = std::max(largest, std::bit_cast<uint32_t>(std::abs(given.back())));
    }
    const auto rounding = weights::Rounding::of(largest);
    for (const float value : given) values.push_back(rounding.level(value));
    scale = rounding.scale;
  }

  double dot(Arithmetic& a, const Block& block, const weights::Format& format) const {
    double total = -0.0;
    for (int group = 0; group < format.groups(); ++group) {
      int products = 0;
      int levels = 0;
      for (int i = group * format.group; i < (group + 1) * format.group; ++i) {
        products += block.level(i) * values[static_cast<size_t>(i)];
        levels += values[static_cast<size_t>(i)];
      }
      total = a.fma(products, block.scale(group), total);
      if (format.has_minimum()) total = a.fma(levels, block.minimum(group), total);
    }
    return total;
  }
};

/// The error of a block of activations that a kernel rounds to 8 bits in its own way.
void blur_by_half_a_level(Arithmetic& a, std::span<double> block) {
  double largest = 0;
  for (const double value : block) largest = std::max(largest, std::abs(value));
  const double half = largest / weights::kLargestLevel / 2;
  for (double& value : block) value = a.blurred(value, std::min(half, 2 * std::abs(value)));
}

/// Continues `sum` with a row of `x` and a row of one matrix.
double add_products(Arithmetic& a, const Subject& subject, int64_t line, const Weights& w,
                    int64_t matrix, int64_t row, double sum) {
  const Array& x = subject.input("x");
  const bool own_levels = subject.contents.intermediates.has_value();
  const weights::Format& format = w.format();
  std::vector<double> totals;
  std::vector<double> scales;
  for (int64_t k = 0; k < w.blocks(); ++k) {
    const int64_t first = line * x.view.width() + k * format.terms;
    w.with_block(matrix, row, k, [&](const Block& block) {
      if (format.is_float() || a.has(Fault::unrounded_activations)) {
        for (int i = 0; i < format.terms; ++i) {
          totals.push_back(block.value(i));
          scales.push_back(a.load(x, first + i));
        }
        if (own_levels && !format.is_float())
          blur_by_half_a_level(a, std::span(scales).last(static_cast<size_t>(format.terms)));
      } else {
        const Levels levels(a, x, first, format.terms);
        totals.push_back(levels.dot(a, block, format));
        scales.push_back(levels.scale);
      }
      return 0;
    });
  }
  if (a.is_float64()) {  // A kernel may add every product by itself.
    Sum all = a.sum_of(std::ssize(totals), totals.data(), scales.data());
    all.count = static_cast<double>(x.view.width());
    return a.add(sum, a.in_any_order(all));
  }
  if (const auto other = a.reordered(std::ssize(totals), totals.data(), scales.data())) {
    return a.add(sum, *other);
  }
  for (size_t k = 0; k < totals.size(); ++k) sum = a.accumulate(totals[k], scales[k], sum);
  return sum;
}

}  // namespace

Model quantized_matmul_model(const Subject& subject) {
  const auto& args = subject.call.at<QuantizedMatmulArgs>();
  const Weights w(subject, args.format, args.layout);
  const Array& x = subject.input("x");
  const Array* const bias = subject.find("bias");
  return pointwise_sums(subject, x.dtype(), x.view.width(),
                        [=, &subject, &x](Arithmetic& a, int64_t i) {
                          const int64_t column = i % w.rows();
                          const auto from = [&](double start) {
                            return add_products(a, subject, i / w.rows(), w, 0, column, start);
                          };
                          if (bias == nullptr || a.has(Fault::dropped_bias)) return from(0);
                          const double offset = carried_bias(a, *bias, column, x.view.width());
                          if (a.has(Fault::bias_first)) return from(offset);
                          return a.add(a.round_if(Fault::rounded_before_bias, from(0)), offset);
                        });
}

Model expert_matmul_model(const Subject& subject) {
  const auto& args = subject.call.at<ExpertMatmulArgs>();
  const Weights w(subject, args.format, args.layout);
  const Array& x = subject.input("x");
  const Array& experts = subject.input("experts");
  const int64_t sharing = x.view.shape[1] == 1 ? experts.view.width() : 1;
  return pointwise_sums(
      subject, x.dtype(), x.view.width(), [=, &subject, &experts](Arithmetic& a, int64_t i) {
        const int64_t line = i / w.rows();
        return add_products(a, subject, line / sharing, w, experts.integer(line), i % w.rows(), 0);
      });
}

Model dequantize_model(const Subject& subject) {
  const auto& args = subject.call.at<DequantizeArgs>();
  const Weights w(subject, args.format, args.layout);
  const Array* const rows = subject.find("rows");
  return pointwise(subject, DType::f32, Math::automatic,
                   [=, terms = args.terms](Arithmetic&, int64_t i) {
                     const int64_t row = rows != nullptr ? rows->integer(i / terms) : i / terms;
                     const int in_block = w.format().terms;
                     return w.with_block(0, row, i % terms / in_block, [&](const Block& block) {
                       return block.value(static_cast<int>(i % in_block));
                     });
                   });
}

/// A unit is a panel, which has the same bytes of the tensor in both layouts.
Model pack_weights_model(const Subject& subject) {
  const auto& args = subject.call.at<PackWeightsArgs>();
  const auto layout = [](bool is_packed) {
    return is_packed ? WeightLayout::packed_1 : WeightLayout::gguf;
  };
  const Weights from(subject, args.format, layout(args.unpack));
  const Weights to(subject, args.format, layout(!args.unpack));
  const int64_t panels = (from.rows() + kPanelRows - 1) / kPanelRows;
  const int64_t width = args.weight.width();
  const auto unit_of = [=](int64_t position) {
    return position / width / from.rows() * panels + position / width % from.rows() / kPanelRows;
  };
  const auto run = [=, format = args.format, order = layout(!args.unpack)](
                       Arithmetic&, int64_t unit, const Emit& emit) {
    const int64_t first = unit % panels * kPanelRows;
    const int64_t rows = std::min<int64_t>(kPanelRows, from.rows() - first);
    std::vector<uint8_t> bytes(static_cast<size_t>(rows * width));
    const weights::Matrix panel{bytes.data(), rows, width, width, 1, format, order};
    for (int64_t i = 0; i < rows * from.blocks(); ++i) {
      from.with_block(unit / panels, first + i % rows, i / rows, [&](const Block& block) {
        Block(panel, i % rows, i / rows).assign(block);
        return 0;
      });
    }
    int64_t position = to.position(unit / panels, first, 0, 0);
    for (const uint8_t byte : bytes) emit(position++, byte);
  };
  return {DType::f32, Math::automatic, args.weight.rows() / from.rows() * panels, unit_of, run};
}

}  // namespace lastbit::cases
