// Overlap detection, through a public call, against marking every byte.

#include <utility>
#include <vector>

#include "support/expect.hpp"

namespace lastbit::test {
namespace {

constexpr int64_t kBytes = 4096;

Tensor random_view(Random& random, const Tensor& arena, const Dims& shape) {
  const DType dtype = random.dtype();
  const int64_t most = random.pick({3, 12, 40});
  Dims strides = shape;
  for (int64_t& stride : strides.values) stride = random.between(-most, most);
  const int64_t start = kBytes / 2 + random.between(-12, 12) * size_of(dtype);
  return Tensor::strided(static_cast<std::byte*>(arena.data) + start, dtype, shape, strides);
}

/// Marks the view's bytes, and returns whether any was marked already.
bool mark(const Tensor& view, const Tensor& arena, std::vector<char>& marks) {
  bool met = false;
  for_each_element(view, [&](const std::byte* element) {
    for (int64_t byte = 0; byte < size_of(view.dtype); ++byte) {
      met = std::exchange(marks.at(element - static_cast<std::byte*>(arena.data) + byte), 1) != 0 ||
            met;
    }
  });
  return met;
}

bool is_same_view(const Tensor& x, const Tensor& y) {
  bool same = x.data == y.data && x.dtype == y.dtype;
  for (int axis = 0; axis < x.rank; ++axis)
    same = same && (x.shape[axis] == 1 || x.strides[axis] == y.strides[axis]);
  return same;
}

TEST_CASE("overlap: a call is refused exactly if its output shares a byte") {
  Random random(1);
  const Array arena = blank(DType::f16, {kBytes / 2});
  int counts[3] = {};
  for (int trial = 0; trial < 60000; ++trial) {
    Dims shape;
    shape.rank = static_cast<int>(random.between(0, 4));
    for (int64_t& length : shape.values) length = random.between(1, shape.rank < 3 ? 7 : 4);
    const Tensor x = random_view(random, arena, shape);
    const Tensor y = random_view(random, arena, shape);
    std::vector<char> written(kBytes);
    std::vector<char> read(kBytes);
    const bool with_itself = mark(y, arena, written);
    mark(x, arena, read);
    const bool with_x = !is_same_view(x, y) && mark(y, arena, read);
    const int kind = with_itself ? 0 : (with_x ? 1 : 2);
    ++counts[kind];
    constexpr std::string_view kMessages[] = {
        "elementwise: y: expected no overlap with itself, got a view that overlaps it",
        "elementwise: y: expected no overlap with x, got a view that overlaps it", ""};
    const Status status = elementwise({.x = x, .y = y}, reference_setting().context);
    if (status.message() != kMessages[kind]) {
      FAIL("trial ", trial, ": '", std::string(status.message()), "' for x ", to_string(x), ", y ",
           to_string(y));
    }
  }
  for (const int count : counts) CHECK(count > 10000);
}

TEST_CASE("overlap: interleaved views of a model's size are told apart") {
  const Array fused = full(DType::bf16, {1, 512, 3 * 8, 128}, 1);
  CHECK_OK(rms_rope({.q = fused.slice(2, 0, 8), .k = fused.slice(2, 8, 16), .eps = 0}));
  const Tensor pairs = Tensor::contiguous(fused.data, DType::bf16, {fused.size() / 2, 2});
  CHECK_OK(elementwise({.x = pairs.select(1, 0), .y = pairs.select(1, 1)}));
  const Tensor flat = Tensor::contiguous(fused.data, DType::bf16, {fused.size()});
  const int64_t half = flat.size() / 2;
  CHECK_OK(elementwise({.x = flat.slice(0, 0, half), .y = flat.slice(0, half, 2 * half)}));
  CHECK_REFUSED(
      (ElementwiseArgs{.x = flat.slice(0, 1, half + 1), .y = flat.slice(0, half, 2 * half)}),
      {"y: expected no overlap with x"});
}

}  // namespace
}  // namespace lastbit::test
