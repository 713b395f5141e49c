// Shares out a product with stored weights. An item of work is a *band* of rows by a tile's
// columns. Each worker prepares the band that it is on for itself, so workers never wait for each
// other, and the records are in the cache of the core that reads them.

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include "carver.hpp"
#include "simd/ops/quantized_matmul/parts.hpp"

HWY_BEFORE_NAMESPACE();
namespace lastbit::detail::simd::LASTBIT_TARGET {
namespace {

using stored::kPanelRows;
using stored::kTileColumns;
using stored::kTilePanels;
using stored::kTileRows;
using stored::Matrix;
using stored::Pass;

/// The sizes of a call's pieces. A *unit* is a block, or a run of a float format.
struct Plan {
  stored::Format format;
  int64_t terms;
  int64_t unit_terms;
  int64_t record_bytes;
  int64_t units;
  int64_t step_bytes;  // Of a tile's weights, for a group or a run.
  int64_t chunk_terms;
  int64_t most_band_rows;

  Plan(WeightFormat name, int64_t row_terms, int64_t rows)
      : format(weights::format_of(name)),
        terms(row_terms),
        unit_terms(format.is_float() ? stored::kFloatRun : format.terms),
        record_bytes(format.is_float() ? 4 * unit_terms : stored::record_of(format).bytes()),
        units(ceil_div(terms, unit_terms)),
        step_bytes(kTileColumns * bytes_of(unit_terms) /
                   (format.is_float() ? 1 : format.groups())) {
    const int64_t most_terms = kExpandedBytes / kTileColumns / (format.is_float() ? 4 : 1);
    const int64_t chunks = std::max<int64_t>(1, ceil_div(terms, most_terms));
    chunk_terms = std::max<int64_t>(1, ceil_div(units, chunks)) * unit_terms;
    const int64_t fitting = band_bytes() / std::max<int64_t>(1, row_bytes());
    most_band_rows = std::min(
        round_up(rows, 2), round_up(std::clamp(fitting, kLeastBandRows, kMostBandRows), kTileRows));
  }

  /// Of one row's records.
  int64_t row_bytes() const { return saturating_product(units, record_bytes); }
  /// Of one row of weights.
  int64_t bytes_of(int64_t count) const {
    return format.is_float() ? count * format.bytes : count / format.terms * format.bytes;
  }
};

/// Whose records a worker holds.
struct Prepared {
  int64_t band;
  bool is_for_shortcut;
};

/// A worker's scratch space.
struct Buffers {
  const Plan& plan;
  Carver<> carver;
  Prepared* prepared = carver.take<Prepared>(1);
  int64_t* places = carver.take<int64_t>(plan.most_band_rows);  // Of its rows in `y`.
  float* sums = carver.take(plan.most_band_rows, kTileColumns);
  // A byte or a float for each weight, and at most two floats for each sixteen bytes.
  std::byte* expanded =
      carver.take<std::byte>(plan.chunk_terms * kTileColumns / 2, plan.format.is_float() ? 8 : 3);
  std::byte* records = carver.take<std::byte>(plan.most_band_rows, plan.row_bytes());
  uint8_t* panels =
      carver.take<uint8_t>(kTileColumns + kPanelRows, plan.bytes_of(plan.chunk_terms));
};

/// Rows that share their weights: those of `y` from `first` on, or else those that `list` has
/// there.
struct Band {
  int64_t first;
  int64_t rows;
  int64_t weight_offset = 0;

  /// Several rows go through the kernels in pairs.
  int64_t padded_rows() const { return rows == 1 ? 1 : round_up(rows, 2); }
};

struct Product {
  const Tensor& x;
  const Tensor& weight;
  const Tensor& bias;
  const Tensor& y;
  WeightFormat format;
  WeightLayout layout;
  const Plan& plan;
  stored::Kernels kernels;
  const int64_t* list = nullptr;
  int64_t rows_per_input = 1;
  const std::byte* input_records = nullptr;  // Those of every row of `x`, if they are ready.

  int64_t row_of(const Band& band, int64_t i) const {
    return list != nullptr ? list[band.first + i] : band.first + i;
  }

  void prepare_input(int64_t row, std::byte* records, int64_t pitch) const {
    if (input_records == nullptr) {
      return prepare_row(run_at(x, row_offset(x, row), x.step()), plan.terms, plan.format,
                         kernels.bias, records, pitch);
    }
    const int64_t bytes = plan.record_bytes;
    const std::byte* from = input_records + row * plan.row_bytes();
    for (int64_t unit = plan.units; unit > 0; --unit, from += bytes, records += pitch)
      cover(bytes, 32, [&](int64_t i) HWY_ATTR { std::memcpy(records + i, from + i, 32); });
  }

  /// An odd last row is repeated.
  void prepare(const Band& band, const Buffers& buffers) const {
    for (int64_t i = 0; i < band.rows; ++i) buffers.places[i] = row_offset(y, row_of(band, i));
    std::byte* records = buffers.records;
    const int64_t padded = band.padded_rows();
    for (int64_t first = 0; first < padded; first += kTileRows) {
      const int64_t rows = std::min<int64_t>(kTileRows, padded - first);
      for (int64_t i = 0; i < rows; ++i) {
        const int64_t row = row_of(band, std::min(first + i, band.rows - 1)) / rows_per_input;
        prepare_input(row, records + i * plan.record_bytes, rows * plan.record_bytes);
      }
      if (kernels.zips_rows && rows > 1)
        zip_records(records, rows * plan.units, stored::record_of(plan.format));
      records += rows * plan.row_bytes();
    }
  }

  /// Points a pass at a chunk of a tile, which is packed on the spot if need be.
  void aim(const Matrix& matrix, int64_t column, int64_t term, uint8_t* room, Pass& pass) const {
    const int64_t first = plan.bytes_of(term);
    const int64_t bytes = plan.bytes_of(pass.terms);
    for (int i = 0; i < kTilePanels; ++i) {
      const int64_t row = column + i * kPanelRows;
      if (row >= matrix.rows) {
        pass.panels[i] = pass.panels[0];
      } else if (matrix.is_packed(row) && matrix.is_dense()) {
        pass.panels[i] = &matrix.at(row, kPanelRows * first);
      } else {
        uint8_t* const packed = room + i * kPanelRows * bytes;
        pack_panel(matrix, row, first, bytes, packed, room + kTileColumns * bytes);
        pass.panels[i] = packed;
      }
    }
  }

  /// Stores the sums of rows that begin at these `places` in `y`. `offsets` is null without a bias.
  HWY_INLINE void finish(const int64_t* places, int64_t rows, int64_t column, float* sums,
                         const float* offsets) const {
    const int64_t columns = std::min<int64_t>(kTileColumns, y.width() - column);
    const bool is_plain = y.dtype == DType::f32 && y.step() == 1 && columns == kTileColumns;
    auto* const plain = static_cast<float*>(y.data);
    for (int64_t i = 0; i < rows; ++i, sums += kTileColumns) {
      float* const to = is_plain ? plain + places[i] + column : sums;
      for (int64_t n = 0; n < kTileColumns; n += lanes()) {
        const VF sum = hn::LoadU(df, sums + n);
        prefetch(to + n, kTileColumns * sizeof(float));  // For the next tile.
        store<DType::f32>(offsets != nullptr ? hn::Add(sum, hn::LoadU(df, offsets + n)) : sum,
                          to + n);
      }
      if (!is_plain)
        store_floats(sums, run_at(y, places[i] + column * y.step(), y.step()), columns);
    }
  }

  /// False, with nothing written, if `code` is a shortcut that does not serve these weights.
  bool multiply(const stored::Kernels& code, const Band& band, int64_t column,
                const Buffers& buffers) const {
    const Matrix matrix = weights::matrix_at(weight, band.weight_offset, format, layout);
    alignas(kCacheLine) float offsets[kTileColumns];
    if (bias.present()) {
      load_floats(run_at(bias, column * bias.step(), bias.step()), offsets,
                  std::min<int64_t>(kTileColumns, y.width() - column));
    }
    const int64_t padded = band.padded_rows();
    const bool is_direct =
        padded == 1 && matrix.is_dense() && matrix.is_packed(column + kTileColumns - 1);
    // Only one row of blocks reads in address order. Otherwise it is the next tile that is
    // requested.
    const int64_t distance =
        is_direct && !plan.format.is_float() ? 0 : kTileColumns * matrix.row_bytes;
    const int64_t passes = padded == 1 ? 1 : 1 + ceil_div(padded, kTileRows);
    Pass pass{};
    bool is_exact = true;
    pass.is_exact = &is_exact;
    pass.expanded = buffers.expanded;
    pass.ahead = {reinterpret_cast<uintptr_t>(matrix.data) +
                      static_cast<uintptr_t>(column) * static_cast<uintptr_t>(matrix.row_step) +
                      static_cast<uintptr_t>(std::max(distance, kWeightPrefetchBytes)),
                  ceil_div(plan.step_bytes, passes)};
    int64_t term = 0;
    do {
      pass.terms = is_direct ? plan.terms : std::min(plan.chunk_terms, plan.terms - term);
      pass.is_first = term == 0;
      if (pass.terms > 0) aim(matrix, column, term, buffers.panels, pass);
      const auto requested =
          static_cast<uintptr_t>(kTileColumns * plan.bytes_of(pass.terms) / passes);
      const auto call = [&](stored::Kernels::Kernel kernel) {
        kernel(pass);
        pass.ahead.address += requested;
      };
      if (padded > 1) call(code.expand);
      if (!is_exact) return false;
      const int64_t unit = term / plan.unit_terms;
      term += pass.terms;
      for (int64_t first = 0; first < padded; first += kTileRows) {
        const int64_t rows = std::min<int64_t>(kTileRows, padded - first);
        pass.records = buffers.records + (first * plan.units + rows * unit) * plan.record_bytes;
        pass.sums = buffers.sums + (pass.terms == plan.terms ? 0 : first * kTileColumns);
        call(rows == 1 ? code.one_row : code.row_pairs[rows / 2 - 1]);
        if (term == plan.terms) {
          finish(buffers.places + first, std::min(rows, band.rows - first), column, pass.sums,
                 bias.present() ? offsets : nullptr);
        }
      }
    } while (term < plan.terms);
    return true;
  }

  void compute(int64_t index, const Band& band, int64_t column, const stored::Shortcut* shortcut,
               const Buffers& buffers) const {
    Prepared& prepared = *buffers.prepared;
    const bool is_new = prepared.band != index;
    if (is_new) {
      prepare(band, buffers);
      prepared = {index, shortcut != nullptr && band.rows > 1};
    }
    if (prepared.is_for_shortcut) {
      const bool is_adopted =
          !is_new || shortcut->adopt(buffers.records, band.padded_rows() * plan.units);
      if (is_adopted && multiply(shortcut->kernels, band, column, buffers)) return;
      prepared.is_for_shortcut = false;
      prepare(band, buffers);
    }
    multiply(kernels, band, column, buffers);
  }

  /// Of a tile's columns for that many rows. Reading the weights costs about as much as eight rows.
  int64_t cost(int64_t rows) const {
    return saturating_product(plan.bytes_of(plan.terms) + 32, kTileColumns * (8 + rows) / 8);
  }

  template <class BandAt>
  void run(const Launch& launch, int64_t bands, const BandAt& band_at) const {
    const int64_t tiles = ceil_div(y.width(), kTileColumns);
    const int64_t each = cost(y.rows() / bands);
    const auto buffers_of = [&](int worker) {
      return Buffers{plan, launch.worker_scratch(worker)};
    };
    for (int worker = launch.workers_for(bands * tiles, each); worker-- > 0;)
      buffers_of(worker).prepared->band = -1;
    const stored::Shortcut* const shortcut =
        format == WeightFormat::bf16 && x.dtype == DType::bf16 ? bf16_shortcut(launch) : nullptr;
    const auto compute_range = [&](int64_t begin, int64_t end, int worker) HWY_ATTR {
      const Buffers buffers = buffers_of(worker);
      for (int64_t item = begin; item < end; ++item)
        compute(item / tiles, band_at(item / tiles), item % tiles * kTileColumns, shortcut,
                buffers);
    };
    for_each_range(launch, bands * tiles, each, compute_range);
  }
};

stored::Kernels kernels_of(WeightFormat format, const Launch& launch) {
  return weights::format_of(format).is_float() ? float_kernels(format)
                                               : block_kernels(format, launch);
}

/// The shared scratch space of an `expert_matmul`.
struct Routing {
  const ExpertMatmulArgs& a;
  const Plan& plan;
  Carver<> carver;
  int64_t* list = carver.take<int64_t>(a.y.rows());
  Band* bands = carver.take<Band>(a.y.rows());
  int64_t* places = carver.take<int64_t>(a.weight.shape[0]);
  /// Each token's records, if its rows share them.
  std::byte* records = carver.take<std::byte>(shares_records() ? a.x.rows() : 0, plan.row_bytes());

  bool shares_records() const { return a.x.rows() < a.y.rows() && !plan.format.is_float(); }

  /// Sorts the rows by expert, and returns the number of bands into which that cuts them.
  int64_t sort() const {
    const auto for_each_row = [&](const auto& visit) {
      for (int64_t token = 0, row = 0; token < a.y.shape[0]; ++token) {
        for (int64_t choice = 0; choice < a.y.shape[1]; ++choice)
          visit(row++, places[get_index(a.experts, token, choice)]);
      }
    };
    std::fill_n(places, a.weight.shape[0], 0);
    for_each_row([](int64_t /*row*/, int64_t& count) { ++count; });
    int64_t made = 0;
    for (int64_t expert = 0, first = 0; expert < a.weight.shape[0]; ++expert) {
      const int64_t end = first + std::exchange(places[expert], first);
      for (; first < end; first += bands[made++].rows)
        bands[made] = {first, std::min(plan.most_band_rows, end - first),
                       offset_of(a.weight, expert)};
    }
    for_each_row([&](int64_t row, int64_t& place) { list[place++] = row; });
    return made;
  }
};

}  // namespace

Scratch scratch(const QuantizedMatmulArgs& a) {
  const Plan plan(a.format, a.x.width(), a.y.rows());
  return {0, Buffers{plan, nullptr}.carver.bytes()};
}

void run(const QuantizedMatmulArgs& a, const Launch& launch) {
  const int64_t rows = a.y.rows();
  const Plan plan(a.format, a.x.width(), rows);
  const Product product{a.x,      a.weight, a.bias, a.y,
                        a.format, a.layout, plan,   kernels_of(a.format, launch)};
  // Each band expands all the weights, and each worker on a band prepares it. Those costs balance
  // where a worker's columns are sixteen times its rows.
  const int64_t share = rows / launch.threads;
  const auto balanced = static_cast<int64_t>(
      std::sqrt(static_cast<double>(share) * static_cast<double>(a.y.width()) / 16));
  const int64_t wanted =
      std::min(plan.most_band_rows, std::max({balanced, share + 1, kLeastBandRows}));
  const int64_t each =
      std::min(plan.most_band_rows, round_up(ceil_div(rows, ceil_div(rows, wanted)), kTileRows));
  product.run(launch, ceil_div(rows, each), [&](int64_t index) {
    return Band{index * each, std::min(each, rows - index * each)};
  });
}

Scratch scratch(const ExpertMatmulArgs& a) {
  const Plan plan(a.format, a.x.width(), a.y.rows());
  return {Routing{a, plan, nullptr}.carver.bytes(), Buffers{plan, nullptr}.carver.bytes()};
}

void run(const ExpertMatmulArgs& a, const Launch& launch) {
  const Plan plan(a.format, a.x.width(), a.y.rows());
  const Routing routing{a, plan, launch.shared_scratch};
  const Tensor no_bias;
  Product product{a.x,      a.weight, no_bias, a.y,
                  a.format, a.layout, plan,    kernels_of(a.format, launch)};
  product.list = routing.list;
  product.rows_per_input = a.y.shape[1] / a.x.shape[1];
  if (routing.shares_records()) {
    for_each_index(launch, a.x.rows(), plan.terms, [&](int64_t row) HWY_ATTR {
      product.prepare_input(row, routing.records + row * plan.row_bytes(), plan.record_bytes);
    });
    product.input_records = routing.records;
  }
  product.run(launch, routing.sort(), [&](int64_t index) { return routing.bands[index]; });
}

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
HWY_AFTER_NAMESPACE();
