#include "support/expect.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <stdexcept>

namespace lastbit::test {
namespace {

std::string index_text(const Tensor& tensor, int64_t flat) {
  Dims index = tensor.dims();
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    index.values[axis] = flat % tensor.shape[axis];
    flat /= tensor.shape[axis];
  }
  return to_string(index);
}

std::string number_text(double value) {
  char text[32];
  std::snprintf(text, sizeof text, "%.9g", value);
  return text;
}

std::string element_text(const Tensor& tensor, int64_t flat) {
  char bits[32];
  std::snprintf(bits, sizeof bits, " (0x%llX)",
                static_cast<unsigned long long>(bits_at(tensor, flat)));
  return number_text(value_at(tensor, flat)) + bits;
}

std::string unwritten_fault(const Call& call) {
  for (const TensorField& field : call.operation().tensors) {
    if (field.role != Role::output) continue;
    const Tensor& output = call.tensor(field);
    if (size_of(output.dtype) == 1) continue;  // Any byte is a possible result.
    const uint64_t canary =
        kCanary * uint64_t{0x0001000100010001} >> (64 - 8 * size_of(output.dtype));
    const std::vector<uint64_t> bits = bits_of(output);
    const auto found = std::ranges::find(bits, canary);
    if (found != bits.end())
      return field.name + index_text(output, found - bits.begin()) + " was not written";
  }
  return {};
}

std::string run_fault(Sample& sample, const Setting& setting, const Call* expected) {
  sample.remember();
  std::string fault = run(sample.call, setting).message();
  if (fault.empty()) fault = sample.stray_writes();
  if (fault.empty()) {
    fault =
        expected != nullptr ? outputs_fault(sample.call, *expected) : unwritten_fault(sample.call);
  }
  return fault.empty() ? fault : fault + "\non " + setting.name + ": " + to_string(sample.call);
}

/// The pages of a call's outputs. The views themselves may be the bad input, so they are not
/// walked.
std::vector<std::byte> output_bytes(const Call& call) {
  std::vector<std::byte> bytes;
  for (const TensorField& field : call.operation().tensors) {
    if (!field.is_written()) continue;
    const Span span = guarded_span(call.tensor(field).data);
    bytes.insert(bytes.end(), span.begin, span.end);
  }
  return bytes;
}

}  // namespace

std::string bits_fault(const Tensor& got, const Tensor& expected) {
  if (got.rank != expected.rank ||
      (got.present() && (got.dtype != expected.dtype ||
                         !std::equal(got.shape, got.shape + got.rank, expected.shape)))) {
    return "got " + to_string(got) + ", expected " + to_string(expected);
  }
  if (got.size() == 0) return {};
  if (got.is_contiguous() && expected.is_contiguous() &&
      std::memcmp(got.data, expected.data, static_cast<size_t>(got.size() * size_of(got.dtype))) ==
          0) {
    return {};
  }
  const std::vector<uint64_t> got_bits = bits_of(got);
  const std::vector<uint64_t> expected_bits = bits_of(expected);
  std::string examples;
  int64_t count = 0;
  for (size_t i = 0; i < got_bits.size(); ++i) {
    if (got_bits[i] == expected_bits[i] || ++count > 4) continue;
    const auto flat = static_cast<int64_t>(i);
    examples.append("\n  ").append(index_text(got, flat)).append(": got ");
    examples.append(element_text(got, flat))
        .append(", expected ")
        .append(element_text(expected, flat));
  }
  if (count == 0) return {};
  return std::to_string(count) + " of " + std::to_string(got.size()) + " values differ" + examples;
}

std::string outputs_fault(const Call& got, const Call& expected) {
  for (const TensorField& field : got.operation().tensors) {
    if (!field.is_written()) continue;
    const std::string fault = bits_fault(got.tensor(field), expected.tensor(field));
    if (!fault.empty()) return field.name + (": " + fault);
  }
  return {};
}

std::string closeness_fault(const Tensor& got, const std::vector<double>& expected, double relative,
                            double absolute) {
  const std::vector<double> values = values_of(got);
  if (values.empty() || values.size() != expected.size()) {
    return "got " + to_string(got) + ", expected " + std::to_string(expected.size()) + " values";
  }
  for (size_t i = 0; i < values.size(); ++i) {
    const double allowed = absolute + relative * std::abs(expected[i]);
    if (std::abs(values[i] - expected[i]) <= allowed) continue;
    return index_text(got, static_cast<int64_t>(i)) + ": got " + number_text(values[i]) +
           ", expected " + number_text(expected[i]) + " within " + number_text(allowed);
  }
  return {};
}

std::string refusal_fault(const Call& call, std::initializer_list<const char*> words, Code code) {
  const std::vector<std::byte> before = output_bytes(call);
  for (const Setting& setting : backend_settings()) {
    const Status status = run(call, setting);
    const std::string message = status.message();
    if (status.ok()) return setting.name + " accepted the call";
    if (status.code() != code) return "the code is wrong in: " + message;
    for (const char* word : words) {
      if (message.find(word) == std::string::npos) return word + (" is missing from: " + message);
    }
    if (output_bytes(call) != before) return "an output was written before: " + message;
  }
  return {};
}

std::string agreement_fault(const Call& call, Random& random,
                            const std::vector<Setting>& settings) {
  Sample expected(call);
  std::string fault = run_fault(expected, reference_setting(), nullptr);
  for (const Setting& setting : settings) {
    if (!fault.empty()) break;
    const Layout layout = random.pick(
        {Layout::same, Layout::same, Layout::padded, Layout::irregular, Layout::irregular});
    Sample sample(call, layout, random, random.chance(0.35));
    fault = run_fault(sample, setting, &expected.call);
  }
  return fault;
}

std::string golden_fault(const Call& call, const char* output, const Tensor& expected) {
  for (const Setting& setting : backend_settings()) {
    const std::string fault = bits_fault(result_of(call, setting).output(output), expected);
    if (!fault.empty()) return fault + "\non " + setting.name + ": " + to_string(call);
  }
  return {};
}

Sample result_of(const Call& call, const Setting& setting) {
  Sample sample(call);
  const Status status = run(sample.call, setting);
  if (!status.ok()) throw std::runtime_error(setting.name + ": " + status.message());
  return sample;
}

Call described(Call call) {
  const Status status = call.describe_outputs();
  if (!status.ok()) throw std::runtime_error(status.message());
  return call;
}

bool report(const std::string& fault, const char* file, int line) {
  if (!fault.empty()) {
    ADD_FAIL_CHECK_AT(file, line, fault);
    return false;
  }
  CHECK(fault.empty());  // Counts the assertion.
  return true;
}

bool report(const Status& status, const char* file, int line) {
  return report(status.ok() ? "" : std::string("failed: ") + status.message(), file, line);
}

}  // namespace lastbit::test
