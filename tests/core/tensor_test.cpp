#include "support/expect.hpp"

namespace lastbit::test {
namespace {

using Values = std::vector<double>;

TEST_CASE("tensor: views select the elements that they name") {
  const Array x = array_of(DType::bf16, {2, 3}, {1, 2, 3, 4, 5, 6});
  CHECK(values_of(x.slice(1, 1, 3)) == Values{2, 3, 5, 6});
  CHECK(values_of(x.slice(-2, 1, 2)) == Values{4, 5, 6});
  CHECK(values_of(x.select(-1, 2)) == Values{3, 6});
  CHECK(values_of(x.select(0, 1).select(0, 1)) == Values{5});
  CHECK(values_of(x.transpose(0, -1)) == Values{1, 4, 2, 5, 3, 6});
  CHECK(values_of(x.select(1, 0).unsqueeze(-1, 2)) == Values{1, 1, 4, 4});
  CHECK(values_of(x.select(1, 0).unsqueeze(0, 2)) == Values{1, 4, 1, 4});
  CHECK(x.slice(1, 3, 3).size() == 0);
}

TEST_CASE("tensor: sizes and contiguity") {
  const Tensor x = Tensor::contiguous(nullptr, DType::f32, {2, 3, 4});
  CHECK(to_string(Dims(x.strides, x.rank)) == "[12, 4, 1]");
  CHECK(x.rows() == 6);
  CHECK(x.size() == 24);
  CHECK(x.is_contiguous());
  CHECK(x.unsqueeze(1).is_contiguous());
  CHECK(x.slice(2, 0, 0).is_contiguous());
  CHECK_FALSE(x.slice(2, 0, 3).is_contiguous());
  CHECK_FALSE(x.transpose(0, 1).is_contiguous());
  CHECK(Tensor::contiguous(nullptr, DType::f32, {}).size() == 1);
  CHECK_FALSE(Tensor{}.present());
  CHECK(Tensor{}.size() == 0);
}

TEST_CASE("tensor: a view made with a bad axis or range stays malformed, and is refused") {
  const Array x = full(DType::f32, {2, 3}, 1);
  const Array y = blank(DType::f32, {2, 3});
  const Tensor full_rank = Tensor::contiguous(x.data, DType::f32, {1, 1, 1, 1, 2, 3});
  for (const Tensor& bad :
       {x.slice(2, 0, 1), x.slice(-3, 0, 1), x.slice(0, -1, 1), x.slice(0, 2, 1), x.slice(0, 0, 3),
        x.select(1, 3), x.select(1, -1), x.transpose(0, 2), x.unsqueeze(3), full_rank.unsqueeze(0),
        Tensor{}.slice(0, 0, 0), Tensor{}.unsqueeze(0), x.select(1, 3).unsqueeze(0).transpose(0, 0),
        Tensor::strided(x.data, DType::f32, {2, 3}, {1})}) {
    CHECK_REFUSED((ElementwiseArgs{.x = bad, .y = y}), {"x: expected a valid view"});
  }
  const Tensor too_deep = Tensor::contiguous(x.data, DType::f32, {1, 1, 1, 1, 1, 2, 3});
  CHECK_REFUSED((ElementwiseArgs{.x = too_deep, .y = y}),
                {"x: expected a rank of at most 6, got 7"});
}

}  // namespace
}  // namespace lastbit::test
