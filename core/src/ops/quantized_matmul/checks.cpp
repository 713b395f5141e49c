#include "backends.hpp"
#include "checker.hpp"
#include "lastbit/names.hpp"
#include "ops/quantized_matmul/formats.hpp"

namespace lastbit::detail {
namespace {

/// Whether rows of `terms`, as `argument` gives them, are whole blocks and as long as `weight`'s.
bool rows_fit(Checker& c, const Tensor& weight, WeightFormat name, const char* argument,
              int64_t terms) {
  const weights::Format format = weights::format_of(name);
  if (terms < 0 || terms % format.terms != 0) {
    c.expected(argument) << "whole " << name_of(name) << " blocks of " << int64_t{format.terms}
                         << " terms, got " << terms << " terms";
    return false;
  }
  const int64_t bytes = saturating_product(terms / format.terms, format.bytes);
  if (weight.width() == bytes) return true;
  c.expected("weight") << "rows of " << bytes << " bytes for " << terms << " terms in "
                       << name_of(name) << ", got " << weight.width();
  return false;
}

}  // namespace

bool unusual::after(Checker& c, const QuantizedMatmulArgs& a) {
  return rows_fit(c, a.weight, a.format, "x", a.x.width());
}

bool unusual::after(Checker& c, const ExpertMatmulArgs& a) {
  return rows_fit(c, a.weight, a.format, "x", a.x.width());
}

bool unusual::before(Checker& c, const DequantizeArgs& a) {
  return rows_fit(c, a.weight, a.format, "terms", a.terms);
}

bool unusual::after(Checker& c, const PackWeightsArgs& a) {
  const int64_t bytes = weights::format_of(a.format).bytes;
  if (a.weight.width() % bytes == 0) return true;
  c.expected("weight") << "rows of whole " << name_of(a.format) << " blocks of " << bytes
                       << " bytes, got " << a.weight.width() << " bytes";
  return false;
}

}  // namespace lastbit::detail
