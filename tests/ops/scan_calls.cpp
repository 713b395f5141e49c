#include "ops/scan_calls.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace lastbit::test {
namespace {

/// Draws the tensors of one call.
class Drawer {
 public:
  Drawer(Source& source, const ScanShape& shape)
      : source_(source),
        plain_(shape.dtype.has_value()),
        common_(shape.dtype.value_or(source.dtype())),
        mixed_(!plain_ && source.chance(0.35)) {}

  Tensor activations(const Dims& dims, float deviation = 1) {
    return draw(mixed_ ? source_.dtype() : common_, dims, deviation);
  }
  Tensor parameters(const Dims& dims, float deviation = 1) {
    return draw(parameter_dtype(), dims, deviation);
  }
  /// Mostly in the range that models use, which keeps long scans finite and so worth comparing.
  Tensor rates(const Dims& dims, double low, double high) {
    if (!plain_ && !source_.large && source_.chance(0.2)) return parameters(dims);
    return source_.keep(uniform(source_, parameter_dtype(), dims, low, high));
  }

 private:
  DType parameter_dtype() { return plain_ || source_.chance(0.5) ? DType::f32 : source_.dtype(); }
  Tensor draw(DType dtype, const Dims& dims, float deviation) {
    return plain_ ? source_.keep(normal(source_, dtype, dims, deviation))
                  : source_.values(dtype, dims, deviation);
  }

  Source& source_;
  bool plain_;
  DType common_;
  bool mixed_;
};

void cut(std::initializer_list<Tensor*> tensors, int64_t row, int axis, int64_t begin,
         int64_t end) {
  for (Tensor* tensor : tensors) {
    if (tensor->present()) *tensor = tensor->slice(0, row, row + 1).slice(axis, begin, end);
  }
}

}  // namespace

ScanShape random_scan_shape(Source& source) {
  ScanShape shape;
  shape.key_heads = source.large ? source.between(1, 2) : source.length(2);
  shape.heads = shape.key_heads * source.pick({1, 1, 2, 3});
  shape.batch = source.chance(0.6) ? 1 : source.length(3);
  if (source.large) {
    shape.key_width = source.pick({64, 64, 128, 128, 128, 256, 100, 131});
    shape.value_width = source.pick({64, 64, 64, 128, 128, 32, 80, 67});
  } else {
    shape.key_width = source.length(source.pick({9, 40}));
    shape.value_width = source.length(source.pick({9, 40}));
  }
  const int64_t per_token = shape.batch * shape.heads * shape.key_width * shape.value_width;
  const int64_t budget = source.large ? 2'000'000 : 30'000;
  const int64_t most = std::clamp<int64_t>(budget / (per_token + 1), 2, source.large ? 300 : 140);
  shape.tokens = source.chance(0.25) ? 1 : source.length(most);
  return shape;
}

std::vector<int64_t> random_offsets(Random& random, int64_t tokens, int64_t parts) {
  std::vector<int64_t> offsets = {0};
  for (int64_t part = 1; part < parts; ++part) {
    const int64_t length =
        random.chance(0.4) ? random.between(0, 1) : random.between(0, 2 * tokens / parts);
    offsets.push_back(std::min(tokens, offsets.back() + length));
  }
  offsets.push_back(tokens);
  return offsets;
}

std::vector<int64_t> random_slots(Random& random, int64_t count, int64_t slots) {
  std::vector<int64_t> indices(slots);
  std::iota(indices.begin(), indices.end(), 0);
  for (int64_t i = 0; i < count; ++i) {
    std::swap(indices[i], indices[random.between(i, slots - 1)]);
    if (random.chance(0.2)) indices[i] = random.between(-3, -1);
  }
  indices.resize(count);
  return indices;
}

Served random_serving(Source& source, int64_t sequences, int64_t drafts) {
  const int64_t columns = std::max<int64_t>(drafts, 1);
  Served served{.slots = (sequences + source.between(0, 2)) * columns};
  std::vector<double> slots;
  std::vector<int64_t> flags;
  std::vector<int64_t> accepted;
  const int64_t blocks = served.slots / columns;
  for (const int64_t block : random_slots(source, sequences, blocks)) {
    for (int64_t i = 0; i < columns; ++i) {
      slots.push_back(static_cast<double>(block < 0 ? block : block + i * blocks));
    }
    flags.push_back(source.between(0, 1));
    accepted.push_back(source.between(1, columns));
  }
  const Dims shape = drafts > 0 ? Dims{sequences, drafts} : Dims{sequences};
  served.state_indices = source.keep(array_of(source.index_dtype(), shape, slots));
  if (source.chance(0.4)) served.pad_slot = 0;
  if (source.chance(0.5)) {
    served.has_initial_state = source.keep(indices_of(flags, source.index_dtype()));
  }
  if (drafts > 0 && source.chance(0.8)) {
    served.num_accepted = source.keep(indices_of(accepted, source.index_dtype()));
  }
  return served;
}

int64_t random_drafts(Random& random, int64_t tokens) {
  return tokens <= 6 && random.chance(0.6) ? tokens + random.between(1, 2) : 0;
}

Mamba3SisoArgs mamba_inputs(Source& source, const ScanShape& shape) {
  const auto [batch, tokens, key_heads, heads, n, p, dtype] = shape;
  const int64_t pairs = source.pick<int64_t>({n / 2, n / 4, source.between(0, n / 2)});
  const bool hard_angles = !dtype.has_value() && source.chance(0.15);
  Drawer draw(source, shape);
  Mamba3SisoArgs args{
      .Q = draw.activations({batch, tokens, key_heads, n}),
      .K = draw.activations({batch, tokens, key_heads, n}),
      .V = draw.activations({batch, tokens, heads, p}),
      .ADT = draw.rates({batch, heads, tokens}, -0.3, 0),
      .DT = draw.rates({batch, heads, tokens}, 0.01, 0.5),
      .Trap = draw.parameters({batch, heads, tokens}, 2),
      .Q_bias = draw.parameters({heads, n}),
      .K_bias = draw.parameters({heads, n}),
      .Angles = draw.parameters({batch, tokens, heads, pairs}, hard_angles ? 2e5F : 1.0F),
      .angles = source.pick({AngleMode::raw, AngleMode::tanh_wrapped}),
      .math = source.math()};
  if (source.chance(0.6)) args.D = draw.parameters({heads});
  if (source.chance(0.6)) args.Z = draw.activations({batch, tokens, heads, p});
  if (heads > 0 && source.chance(0.15)) args.Angles = args.Angles.select(2, 0).unsqueeze(2, heads);
  return args;
}

GatedDeltaRuleArgs delta_inputs(Source& source, const ScanShape& shape, bool by_channel) {
  const auto [batch, tokens, key_heads, heads, k, v, dtype] = shape;
  const bool l2norm = source.chance(0.5);
  // The recurrence is stable for keys of about unit length.
  const float deviation = l2norm ? 1.0F : 0.8F / std::sqrt(static_cast<float>(k + 1));
  Drawer draw(source, shape);
  GatedDeltaRuleArgs args{.q = draw.activations({batch, tokens, key_heads, k}),
                          .k = draw.activations({batch, tokens, key_heads, k}, deviation),
                          .v = draw.activations({batch, tokens, heads, v}),
                          .g = draw.rates({batch, tokens, heads}, -0.3, 0),
                          .beta = draw.rates({batch, tokens, heads}, 0, 1),
                          .l2norm = l2norm,
                          .math = source.math()};
  if (source.chance(0.3)) args.scale = source.uniform(-1, 1);
  if (by_channel) {
    args.g = {};
    args.gk = draw.rates({batch, tokens, heads, k}, -0.3, 0);
  }
  return args;
}

SelectiveScanArgs selective_inputs(Source& source, const ScanShape& shape) {
  const auto [batch, tokens, groups, heads, n, p, dtype] = shape;
  // Mostly as Mamba-2 or as Mamba-1 has it, and now and then any mixture.
  const double share = source.pick({0.0, 0.0, 1.0, 1.0, 0.5});
  const auto each = [&](int64_t length) { return source.chance(share) ? length : 1; };
  const bool log_rates = source.chance(0.5);
  Drawer draw(source, shape);
  SelectiveScanArgs args{.x = draw.activations({batch, tokens, heads, p}),
                         .dt = draw.rates({batch, tokens, heads, each(p)}, 0.2, 1),
                         .A = draw.rates({heads, each(p), each(n)}, -2, log_rates ? 1 : 0),
                         .B = draw.activations({batch, tokens, groups, n}),
                         .C = draw.activations({batch, tokens, groups, n}),
                         .softplus = source.chance(0.6),
                         .log_rates = log_rates,
                         .math = source.math()};
  if (source.chance(0.6)) args.D = draw.parameters({heads, each(p)});
  if (source.chance(0.6)) args.z = draw.activations({batch, tokens, heads, p});
  if (source.chance(0.6)) args.dt_bias = draw.rates({heads, each(p)}, -0.2, 0.2);
  if (source.chance(0.3)) args.dt_min = 0.4;
  if (source.chance(0.3)) args.dt_max = 0.9;
  return args;
}

Mamba3State mamba_state(Source& source, const Mamba3SisoArgs& args, int64_t sequences,
                        StateForm form) {
  if (form == StateForm::none) return {};
  const int64_t heads = args.V.shape[2];
  const auto draw = [&](DType dtype, const Dims& dims) {
    return source.keep(normal(source, dtype, dims));
  };
  return {draw(DType::f32, {sequences, heads, args.Angles.width()}),
          draw(DType::f32, {sequences, heads, args.V.width(), args.K.width()}),
          draw(args.K.dtype, {sequences, heads, args.K.width()}),
          draw(args.V.dtype, {sequences, heads, args.V.width()}),
          form == StateForm::stream ? draw(DType::f32, {sequences, heads}) : Tensor{}};
}

Tensor delta_state(Source& source, const GatedDeltaRuleArgs& args, int64_t slots, bool transposed) {
  const int64_t rows = (transposed ? args.v : args.k).width();
  const int64_t columns = (transposed ? args.k : args.v).width();
  const Tensor state =
      source.keep(normal(source, DType::f32, {slots, args.v.shape[2], rows, columns}));
  return transposed ? state.transpose(2, 3) : state;
}

Mamba3State copy_of(Source& source, Mamba3State state) {
  for (const auto part : kStateParts) state.*part = source.keep(copy_of(state.*part));
  return state;
}

Mamba3State state_of(Mamba3State state, int64_t sequence) {
  for (const auto part : kStateParts) {
    if ((state.*part).present()) state.*part = (state.*part).slice(0, sequence, sequence + 1);
  }
  return state;
}

Mamba3SisoArgs part_of(Mamba3SisoArgs args, int64_t row, int64_t begin, int64_t end) {
  cut({&args.Q, &args.K, &args.V, &args.Angles, &args.Z, &args.y}, row, 1, begin, end);
  cut({&args.ADT, &args.DT, &args.Trap}, row, 2, begin, end);
  args.cu_seqlens = {};
  return args;
}

GatedDeltaRuleArgs part_of(GatedDeltaRuleArgs args, int64_t row, int64_t begin, int64_t end) {
  cut({&args.q, &args.k, &args.v, &args.g, &args.gk, &args.beta, &args.y}, row, 1, begin, end);
  args.cu_seqlens = {};
  return args;
}

SelectiveScanArgs part_of(SelectiveScanArgs args, int64_t row, int64_t begin, int64_t end) {
  cut({&args.x, &args.dt, &args.B, &args.C, &args.z, &args.y}, row, 1, begin, end);
  args.cu_seqlens = {};
  return args;
}

SelectiveScanArgs with_y(Source& source, SelectiveScanArgs args) {
  args.y = source.keep(blank(args.x.dtype, args.x.dims()));
  return args;
}

Mamba3SisoArgs with_y(Source& source, Mamba3SisoArgs args) {
  args.y = source.keep(blank(args.V.dtype, args.V.dims()));
  return args;
}

GatedDeltaRuleArgs with_y(Source& source, GatedDeltaRuleArgs args) {
  args.y = source.keep(blank(args.v.dtype, args.v.dims()));
  return args;
}

}  // namespace lastbit::test
