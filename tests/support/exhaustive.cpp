#include "support/exhaustive.hpp"

#include <cstring>
#include <utility>

namespace lastbit::test {
namespace {

constexpr int64_t kRows = 1024;
constexpr int64_t kWidth = 64;

Array shuffled(const Tensor& x) {
  Array mixed = copy_of(x);
  auto* patterns = static_cast<uint16_t*>(mixed.data);
  Random random(1);
  for (int64_t i = mixed.size() - 1; i > 0; --i) {
    std::swap(patterns[i], patterns[random.between(0, i)]);
  }
  return mixed;
}

void fill_rows(const Tensor& x, int64_t first_pattern) {
  for (int64_t row = 0; row < kRows; ++row) {
    const auto four = static_cast<uint64_t>(first_pattern + row) * 0x0001000100010001;
    uint16_t* elements = static_cast<uint16_t*>(x.data) + row * kWidth;
    for (int64_t i = 0; i < kWidth; i += 4) std::memcpy(elements + i, &four, sizeof four);
  }
}

/// The first pattern whose row of `got` is not all that pattern's element of `expected`, or -1.
int64_t find_wrong_row(const Tensor& got, const Tensor& expected, int64_t first_pattern) {
  const int64_t element = size_of(got.dtype);
  for (int64_t row = 0; row < kRows; ++row) {
    const std::byte* begin = static_cast<std::byte*>(got.data) + row * kWidth * element;
    const std::byte* right =
        static_cast<std::byte*>(expected.data) + (first_pattern + row) * element;
    if (std::memcmp(begin, right, element) != 0 ||
        std::memcmp(begin, begin + element, (kWidth - 1) * element) != 0) {
      return first_pattern + row;
    }
  }
  return -1;
}

std::string rows_fault(const Call& call, const Tensor& x, const Call& expected,
                       const Setting& setting) {
  for (int64_t first = 0; first < kRows * kWidth; first += kRows) {
    fill_rows(x, first);
    const Status status = run(call, setting);
    if (!status.ok()) return status.message();
    for (const TensorField& field : call.operation().tensors) {
      if (!field.is_written()) continue;
      const int64_t wrong = find_wrong_row(call.tensor(field), expected.tensor(field), first);
      if (wrong >= 0)
        return field.name + (": wrong for a row of the pattern " + std::to_string(wrong));
    }
  }
  return {};
}

}  // namespace

Array every_pattern(DType dtype) {
  Array x = blank(dtype, {kRows, kWidth});
  for (int64_t i = 0; i < x.size(); ++i)
    static_cast<uint16_t*>(x.data)[i] = static_cast<uint16_t>(i);
  return x;
}

std::string every_pattern_fault(DType dtype, const std::function<Call(const Tensor&)>& make) {
  const Array x = every_pattern(dtype);
  const Array mixed = shuffled(x);
  const Array rows = blank(dtype, x.dims());
  const Sample expected = result_of(make(x));
  const Sample expected_mixed = result_of(make(mixed));

  Call on_rows = make(rows);
  const Sample outputs(on_rows);
  bool narrows = false;  // Only a result that is rounded to 16 bits leaves room for a shortcut.
  for (const TensorField& field : on_rows.operation().tensors) {
    if (!field.is_written()) continue;
    on_rows.tensor(field) = outputs.call.tensor(field);
    narrows = narrows || on_rows.tensor(field).dtype != DType::f32;
  }

  for (const Setting& setting : backend_settings()) {
    if (&setting == &reference_setting()) continue;
    std::string fault = outputs_fault(result_of(make(x), setting).call, expected.call);
    if (fault.empty()) {
      fault = outputs_fault(result_of(make(mixed), setting).call, expected_mixed.call);
      if (!fault.empty()) fault += "\nwith the patterns shuffled";
    }
    if (fault.empty() && narrows) fault = rows_fault(on_rows, rows, expected.call, setting);
    if (!fault.empty()) return fault + "\non " + setting.name + ": " + to_string(on_rows);
  }
  return {};
}

}  // namespace lastbit::test
