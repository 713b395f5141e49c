// Packing and dequantising.

#include "ops/quantized_matmul/calls.hpp"

namespace lastbit::test {
namespace {

Call generate_packing(Source& source) {
  const WeightFormat format = any_format(source);
  Dims rows;
  rows.rank = source.large ? source.pick({0, 1}) : source.pick({0, 0, 1, 3});
  for (int axis = 0; axis < rows.rank; ++axis) rows.values[axis] = source.length(3);
  rows = with_axis(rows, source.length(source.large ? 100 : 40));
  const int64_t terms = whole_terms(format, source.length(source.large ? 5000 : 300 / rows.rank));
  const Tensor weight = source.keep(drawn_weights(source, format, rows, terms, true));
  return described(
      call_of(PackWeightsArgs{.weight = weight, .format = format, .unpack = source.chance(0.5)}));
}
LASTBIT_SWEEP(pack_weights, generate_packing, 250, 16);

Call generate_dequantizing(Source& source) {
  const WeightFormat format = any_format(source);
  const WeightLayout layout = source.pick({WeightLayout::gguf, WeightLayout::packed_1});
  int64_t rows = source.length(source.large ? 70 : 40);
  const int64_t terms = whole_terms(format, source.length(source.large ? 5000 : 270));
  DequantizeArgs args{.weight = weights_of(source, format, layout, {rows}, terms),
                      .format = format,
                      .layout = layout,
                      .terms = terms};
  if (rows > 0 && source.chance(0.6)) {
    args.rows = source.keep(indices_below(source, {source.length(source.large ? 40 : 9)}, rows));
    rows = args.rows.size();
  }
  args.y = Tensor::contiguous(nullptr, source.dtype(), {rows, terms});
  return call_of(args);
}
LASTBIT_SWEEP(dequantize, generate_dequantizing, 300, 16);

/// Two blocks in each of 35 rows: two panels and a part of one.
Array arbitrary_bytes(WeightFormat format) {
  Random random(static_cast<uint64_t>(format));
  const Array bytes = blank(DType::u8, {35, int64_t{2} * detail::weights::format_of(format).bytes});
  for (int64_t i = 0; i < bytes.size(); ++i) set_bits(bytes, i, random.bits());
  return bytes;
}

TEST_CASE("pack_weights: packed_1 is a stored format, and so never changes") {
  constexpr uint32_t kDigests[] = {0x28B9C6AB, 0x41FA83A9, 0x8A093201, 0xA201519E,
                                   0x3D28AD1F, 0x40AED1A8, 0x4917A8C7, 0x2EC213B5,
                                   0xD3526DBE, 0xC6009EE8, 0x7FD20D16, 0x38A3F173,
                                   0x9963E2F7, 0x70C24375, 0x50F3A444, 0xE3490592};
  REQUIRE(std::size(kDigests) == weight_formats().size());
  for (const WeightFormat format : weight_formats()) {
    uint32_t digest = 0x811C9DC5;  // FNV-1a.
    for (const uint64_t byte :
         bits_of(in_layout(arbitrary_bytes(format), format, WeightLayout::packed_1))) {
      digest = (digest ^ static_cast<uint32_t>(byte)) * 0x01000193;
    }
    INFO(std::string(name_of(format)));
    CHECK(digest == kDigests[static_cast<size_t>(format)]);
  }
}

TEST_CASE("pack_weights: unpacking restores every byte") {
  for (const WeightFormat format : weight_formats()) {
    const Array weight = arbitrary_bytes(format);
    const Array packed = in_layout(weight, format, WeightLayout::packed_1);
    const PackWeightsArgs args{.weight = packed, .format = format, .unpack = true};
    CHECK_OK(golden_fault(described(call_of(args)), "packed", weight));
  }
}

TEST_CASE("dequantize: chosen rows of either layout are those of the whole matrix") {
  Random random(1);
  const Array rows = indices_of({34, 0, 17, 17, 31, 32});
  for (const WeightFormat format : weight_formats()) {
    const Array weight = drawn_weights(random, format, {35}, 256, true);
    Sample whole = result_of(
        described(call_of(DequantizeArgs{.weight = weight, .format = format, .terms = 256})));
    const Array expected = blank(DType::f32, {rows.size(), 256});
    for (int64_t i = 0; i < rows.size(); ++i) {
      copy_bits(whole.output("y").select(0, static_cast<int64_t>(bits_at(rows, i))),
                expected.select(0, i));
    }
    for (const WeightLayout layout : kWeightLayouts) {
      const Array arranged = in_layout(weight, format, layout);
      const DequantizeArgs args{
          .weight = arranged, .rows = rows, .format = format, .layout = layout, .terms = 256};
      CHECK_OK(golden_fault(described(call_of(args)), "y", expected));
    }
  }
}

TEST_CASE("pack_weights: bad input") {
  const Array weight = full(DType::u8, {17, 36}, 1);
  const Array packed = blank(DType::u8, {17, 36});
  const auto with = [](const Tensor& from, const Tensor& to) {
    return PackWeightsArgs{.weight = from, .packed = to, .format = WeightFormat::q4_0};
  };
  CHECK_REFUSED(with(weight.slice(1, 0, 35), packed.slice(1, 0, 35)),
                {"weight: expected", "18", "35"});
  CHECK_REFUSED(with(weight, packed.slice(0, 0, 16)), {"packed: expected", "[16, 36]"});
  CHECK_REFUSED(with(weight.select(0, 0), packed.select(0, 0)), {"weight: expected"});
  CHECK_REFUSED(with(packed.slice(0, 0, 16), packed.slice(0, 1, 17)), {"packed", "overlap"});
}

TEST_CASE("dequantize: bad input") {
  const Array weight = full(DType::u8, {5, 36}, 1);
  const Array y = blank(DType::f32, {2, 64});
  const auto with = [&](const Tensor& bytes, const Tensor& rows) {
    return DequantizeArgs{
        .weight = bytes, .rows = rows, .y = y, .format = WeightFormat::q4_0, .terms = 64};
  };
  CHECK_REFUSED(with(weight, indices_of({0, 5})), {"rows: expected", "got 5"});
  CHECK_REFUSED(with(weight, indices_of({-1, 0})), {"rows: expected", "got -1"});
  CHECK_REFUSED(with(weight.slice(1, 0, 35), indices_of({0, 1})), {"weight: expected", "36", "35"});
  CHECK_REFUSED(with(weight, {}), {"y: expected", "[5, 64]"});
}

}  // namespace
}  // namespace lastbit::test
