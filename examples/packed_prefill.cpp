// Prefills two packed sequences through a causal convolution, then decodes the second one's tokens
// one at a time, and shows that both ways give the same bits.

#include <algorithm>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <lastbit/lastbit.hpp>
#include <vector>

using lastbit::DType;
using lastbit::Tensor;

namespace {

constexpr int64_t kChannels = 100;
constexpr int64_t kWidth = 4;
constexpr int32_t kOffsets[] = {0, 5, 12};
constexpr int64_t kTokens = kOffsets[2];

void require(const lastbit::Status& status) {
  if (status.ok()) return;
  std::fprintf(stderr, "%s\n", status.message());
  std::exit(1);
}

std::vector<uint16_t> made_up(int64_t count) {
  std::vector<uint16_t> values;
  values.reserve(static_cast<size_t>(count));
  for (int64_t i = 0; i < count; ++i) {
    values.push_back(lastbit::float_to_bf16(static_cast<float>(i * i % 251 - 125) / 64));
  }
  return values;
}

}  // namespace

int main() {
  const std::vector<uint16_t> x = made_up(kTokens * kChannels);
  const std::vector<uint16_t> weight = made_up(kWidth * kChannels);

  lastbit::CausalConv1dArgs prefill{
      .x = Tensor::contiguous(x.data(), DType::bf16, {1, kTokens, kChannels}),
      .weight = Tensor::contiguous(weight.data(), DType::bf16, {kWidth, kChannels}),
      .cu_seqlens = Tensor::contiguous(kOffsets, DType::i32, {3}),
      .activation = lastbit::Activation::silu};
  require(lastbit::describe_outputs(prefill));
  std::vector<uint16_t> y(static_cast<size_t>(prefill.y.size()));
  prefill.y.data = y.data();
  prefill.final_state = {};  // Not wanted.
  require(lastbit::causal_conv1d(prefill));

  std::vector<uint16_t> state(kChannels * (kWidth - 1));
  std::vector<uint16_t> decoded(kChannels);
  bool agrees = true;
  // A team keeps the threads awake from one short call to the next.
  require(lastbit::with_team({}, [&](const lastbit::Context& team) {
    for (int64_t token = kOffsets[1]; token < kTokens; ++token) {
      require(lastbit::causal_conv1d_update(
          {.x = prefill.x.slice(1, token, token + 1),
           .weight = prefill.weight,
           .state = Tensor::contiguous(state.data(), DType::bf16, {1, kChannels, kWidth - 1}),
           .y = Tensor::contiguous(decoded.data(), DType::bf16, {1, 1, kChannels}),
           .activation = prefill.activation},
          team));
      agrees &= std::equal(decoded.begin(), decoded.end(), y.begin() + token * kChannels);
    }
  }));
  if (!agrees) {
    std::puts("decoding differs from prefill");
    return 1;
  }

  uint32_t digest = 0;
  for (const uint16_t bits : y) digest = digest * 31 + bits;
  std::printf("decoding equals prefill, digest %08lx\n", static_cast<unsigned long>(digest));
}
