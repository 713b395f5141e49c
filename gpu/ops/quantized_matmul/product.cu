// The steps of both products: prepare the activations, sort the lines by expert, and multiply.

#include "gpu/ops/quantized_matmul/product.cuh"

#include "carver.hpp"
#include "gpu/ops/quantized_matmul/rounding.cuh"

namespace lastbit::detail::gpu {
namespace quantized {
namespace {

/// With fewer lines for each matrix, streaming it several times beats a tile.
constexpr int64_t kFewestForTiles = 24;
/// With fewer lines for each expert, sorting them does not pay.
constexpr int64_t kFewestToSort = 2;

__global__ void round_kernel(LASTBIT_IN_PLACE Product p, int64_t warps, Divisor parts,
                             weights::Format format) {
  if (thread_index() / kWarp >= warps) return;
  const auto [row, part] = parts.divide(thread_index() / kWarp);
  const auto x = widen(p.x.dtype, fetch_terms(p, row_offset(p.x, row), part * kPaddedTerms));
  round_terms(
      x, format,
      reinterpret_cast<RoundedRun*>(p.prepared + row * p.prepared_bytes) + part * kWarpRuns);
}

__global__ void widen_kernel(LASTBIT_IN_PLACE Product p, int64_t count, Divisor terms) {
  if (thread_index() >= count) return;
  const auto [row, k] = terms.divide(thread_index());
  reinterpret_cast<float*>(p.prepared + row * p.prepared_bytes)[k] = RowOf(p.x, row)(k);
}

using Counter = unsigned long long;  // NOLINT(google-runtime-int): as atomicAdd takes it.

/// One thread block deals the lines out to batches. Their order in a batch changes no bit.
__global__ void sort_kernel(LASTBIT_IN_PLACE Product p, int64_t* order, Counter* next) {
  __shared__ Counter used;
  const auto for_each = [](int64_t count, const auto& body) {
    for (int64_t i = threadIdx.x; i < count; i += blockDim.x) body(i);
    __syncthreads();
  };
  if (threadIdx.x == 0) used = 0;
  for_each(p.batches * p.batch_lines, [&](int64_t i) { order[i] = -1; });
  for_each(p.weight.shape[0], [&](int64_t expert) { next[expert] = 0; });
  for_each(p.lines, [&](int64_t line) { atomicAdd(next + p.expert_of(line), Counter{1}); });
  for_each(p.weight.shape[0], [&](int64_t expert) {
    const auto lines = static_cast<int64_t>(atomicExch(next + expert, Counter{0}));
    atomicExch(next + expert,
               atomicAdd(&used, static_cast<Counter>(round_up(lines, p.batch_lines))));
  });
  for_each(p.lines,
           [&](int64_t line) { order[atomicAdd(next + p.expert_of(line), Counter{1})] = line; });
}

/// Whether the kernels can read the weights where they lie.
bool is_readable(const Product& p) {
  const Tensor& w = p.weight;
  const bool is_packed = p.layout != WeightLayout::gguf && p.columns() >= kPanelRows;
  const weights::Format format = format_of(p.format);
  const int alignment = format.is_float() ? format.bytes : (is_packed ? 4 : 1);
  const int64_t steps = (w.shape[0] > 1 ? w.strides[0] : 0) | (is_packed ? 0 : w.strides[1]);
  if (is_packed && w.strides[1] != w.width()) return false;
  return w.step() == 1 && steps % alignment == 0 &&
         reinterpret_cast<uintptr_t>(w.data) % alignment == 0;
}

int batch_lines_for(const Product& p, int64_t lines_each) {
  if (format_of(p.format).is_float()) {
    if (lines_each <= kFewFloatLines) return kFewFloatLines;
    return lines_each < kManyFloatLines ? kSomeFloatLines : kManyFloatLines;
  }
  if (lines_each == 1) return 1;
  return lines_each < kFewestForTiles ? kStreamedLines : kTileLines;
}

/// A call's batches and its scratch space.
struct Plan {
  Product product;
  Carver<> carver;
  Tensor unreadable{};  // The caller's weights, if the product has a copy.
  int64_t* order = nullptr;
  Counter* counters = nullptr;

  Plan(const Product& given, std::byte* memory) : product(given), carver(memory) {
    Product& p = product;
    const int64_t experts = most(p.weight.shape[0], 1);
    const bool sorts = experts > 1 && p.lines >= kFewestToSort * experts;
    if (experts == 1 || sorts) p.batch_lines = batch_lines_for(p, p.lines / experts);
    p.batches = sorts ? p.lines / p.batch_lines + experts : ceil_div(p.lines, p.batch_lines);
    if (sorts) {
      p.order = order = carver.take<int64_t>(p.batches, p.batch_lines);
      counters = carver.take<Counter>(experts);
    }
    const int64_t runs = round_up(p.terms(), kPaddedTerms) / kRunTerms;
    p.prepared_bytes =
        runs * static_cast<int64_t>(format_of(p.format).is_float() ? kRunTerms * sizeof(float)
                                                                   : sizeof(RoundedRun));
    if (!p.is_streamed()) p.prepared = carver.take<char>(p.x.rows(), p.prepared_bytes);
    if (p.weight.size() == 0 || is_readable(p)) return;
    unreadable = p.weight;
    const int64_t apart = round_up(p.columns() * p.weight.width(), kPackBytes);
    p.weight = Tensor::contiguous(carver.take<char>(experts, apart), DType::u8, unreadable.dims());
    p.weight.strides[0] = apart;
  }
};

void prepare(Queue& queue, const Product& p) {
  const weights::Format format = format_of(p.format);
  if (format.is_float())
    return queue.launch(widen_kernel, threads_for(p.x.size()), p, p.x.size(), Divisor(p.terms()));
  const int64_t parts = ceil_div(p.terms(), kPaddedTerms);
  const int64_t warps = p.x.rows() * parts;
  queue.launch(round_kernel, threads_for(warps * kWarp), p, warps, Divisor(parts), format);
}

void multiply(Queue& queue, const Product& given) {
  const Plan plan(given, queue.scratch());
  const Product& p = plan.product;
  if (plan.unreadable.present()) launch_copy(queue, plan.unreadable, p.weight);
  if (plan.order != nullptr) queue.launch(sort_kernel, {1, 512}, p, plan.order, plan.counters);
  if (p.is_streamed()) return launch_streaming(queue, p);
  prepare(queue, p);
  format_of(p.format).is_float() ? launch_floats(queue, p) : launch_tiles(queue, p);
}

size_t scratch_for(const Product& p) {
  return p.y.size() == 0 ? 0 : static_cast<size_t>(Plan(p, nullptr).carver.bytes());
}

Product product_of(const QuantizedMatmulArgs& a) {
  return {a.x, a.weight.unsqueeze(0), a.bias, {}, a.y, a.format, a.layout};
}
Product product_of(const ExpertMatmulArgs& a) {
  return {a.x, a.weight, {}, a.experts, a.y, a.format, a.layout};
}

}  // namespace
}  // namespace quantized

size_t scratch(const QuantizedMatmulArgs& a) {
  return quantized::scratch_for(quantized::product_of(a));
}
size_t scratch(const ExpertMatmulArgs& a) {
  return quantized::scratch_for(quantized::product_of(a));
}

void run(const QuantizedMatmulArgs& a, Queue& queue) {
  quantized::multiply(queue, quantized::product_of(a));
}

void run(const ExpertMatmulArgs& a, Queue& queue) {
  queue.check_range(a.experts, a.weight.shape[0] - 1);
  if (a.weight.shape[0] > 0) quantized::multiply(queue, quantized::product_of(a));
}

}  // namespace lastbit::detail::gpu
