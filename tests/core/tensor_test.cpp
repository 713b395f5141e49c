#include <cmath>

#include "lastbit/names.hpp"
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

TEST_CASE("tensor: a set of dtypes is visited and listed in the table's order") {
  const auto listed = [](DTypeSet set) {
    std::string text;
    for (const DType dtype : set) text.append(set.separator(dtype)).append(name_of(dtype));
    return text;
  };
  CHECK(listed({}).empty());
  CHECK(listed({DType::i64}) == "i64");
  CHECK(listed({DType::i64, DType::f16}) == "f16 or i64");
  CHECK(listed(kUsualFloats) == "f32, f16 or bf16");
  CHECK(kUsualFloats.preferring(DType::bf16) == DType::bf16);
  CHECK(kIndexDTypes.preferring(DType::bf16) == DType::i32);
}

TEST_CASE("tensor: the table's layouts are those of the conversions") {
  for (const DType dtype : kUsualFloats) {
    const DTypeInfo& info = info_of(dtype);
    const Array smallest_normal = array_of_bits(dtype, {}, {uint64_t{1} << info.fraction_bits});
    CHECK(value_at(smallest_normal, 0) == std::ldexp(1.0, info.least_exponent()));
    CHECK(info.bytes == size_of(dtype));
  }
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
