#include <cmath>

#include "diagnosis/model.hpp"

namespace lastbit::cases {
namespace {

double least(double x, double y) {
  return x < y || std::isnan(x) || (x == y && std::signbit(x)) ? x : y;
}

double combine(Arithmetic& a, BinaryFunction function, double x, double y) {
  switch (function) {
    case BinaryFunction::add:
      return a.add(x, y);
    case BinaryFunction::subtract:
      return a.add(x, -y);
    case BinaryFunction::multiply:
      return a.mul(x, y);
    case BinaryFunction::divide:
      return a.div(x, y);
    case BinaryFunction::minimum:
      return least(x, y);
    case BinaryFunction::maximum:
      return -least(-x, -y);
    case BinaryFunction::greater:
      break;
  }
  return x > y ? 1 : 0;
}

}  // namespace

Model binary_model(const Subject& subject) {
  const Array& x = subject.input("a");
  const Array& y = subject.input("b");
  const BinaryFunction function = subject.call.at<BinaryArgs>().binary_function;
  return pointwise(subject, x.dtype(), Math::automatic, [&, function](Arithmetic& a, int64_t i) {
    return combine(a, function, a.load(x, i), a.load(y, i));
  });
}

Model fma_model(const Subject& subject) {
  const Array& x = subject.input("a");
  const Array& factor = subject.input("b");
  const Array& addend = subject.input("c");
  return pointwise(subject, x.dtype(), Math::automatic, [&](Arithmetic& a, int64_t i) {
    return a.fma(a.load(x, i), a.load(factor, i), a.load(addend, i));
  });
}

Model power_model(const Subject& subject) {
  const Array& base = subject.input("base");
  const Array& exponent = subject.input("exponent");
  return pointwise(subject, base.dtype(), Math::cuda_precise, [&](Arithmetic& a, int64_t i) {
    return a.pow(a.load(base, i), a.load(exponent, i));
  });
}

}  // namespace lastbit::cases
