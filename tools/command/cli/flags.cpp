#include "cli/flags.hpp"

#include <algorithm>

#include "cases/text.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cli {
namespace {

using cases::concat;
using cases::fail;

constexpr int64_t kMaxThreads = 4096;

/// Refuses a backend or a target that cannot run here, and lists those that can.
template <class Enum>
Enum parse_available(const char* argument, const std::string& text) {
  Enum value{};
  cases::require(parse(argument, text, value));
  if (value == Enum{} || is_available(value)) return value;
  Texts usable;
  for (size_t index = 1; index < names(value).size(); ++index) {
    if (is_available(static_cast<Enum>(index))) usable.emplace_back(names(value)[index]);
  }
  fail(argument, ": ", name_of(value),
       " is not available in this build or on this machine, which has ",
       usable.empty() ? "none" : cases::join(usable));
}

/// Operations may share an option's name and differ in its values.
std::string option_help(const OptionField& option) {
  std::map<std::string, Texts> users;
  for (const Operation* operation : operations()) {
    for (const OptionField& field : operation->options) {
      if (std::string_view(field.name) != option.name) continue;
      const auto known = choices(field.type);
      users[cases::join({known.begin(), known.end()})].emplace_back(operation->name);
    }
  }
  Texts sentences;
  for (const auto& [values, names] : users) {
    const std::string scope = names.size() > 4 ? "several operations" : cases::join(names);
    sentences.push_back(concat("For ", scope, values.empty() ? "" : ": ", values));
  }
  return cases::join(sentences, ". ");
}

}  // namespace

Texts listed(const Texts& values) { return cases::split(cases::join(values, ","), ','); }

DType parse_dtype(const char* argument, const std::string& text) {
  DType dtype{};
  cases::require(parse(argument, text, dtype));
  return dtype;
}

ContextFlags::ContextFlags(std::vector<Flag>& flags) {
  const char* const group = "Where it runs (never changes a bit)";
  flags.push_back({"--backend", "NAME", "scalar, simd or cuda", &backend_, false, group});
  flags.push_back(
      {"--target", "NAME", "A SIMD target from 'lastbit info'", &target_, false, group});
  flags.push_back({"--threads", "N", "Split the work, however small, among N threads", &threads_,
                   false, group});
}

Context ContextFlags::context() const {
  Context context;
  if (backend_) context.backend = parse_available<Backend>("--backend", *backend_);
  if (target_) context.target = parse_available<Target>("--target", *target_);
  if (threads_) {
    const int64_t threads = cases::parse_integer("--threads", *threads_);
    if (threads < 1 || threads > kMaxThreads) {
      fail("--threads: expected 1 to ", kMaxThreads, ", got ", threads);
    }
    context.threads = static_cast<int>(threads);
    context.min_work_per_thread = 1;
  }
  return context;
}

OptionFlags::OptionFlags(std::vector<Flag>& flags) {
  for (const Operation* operation : operations()) {
    for (const OptionField& field : operation->options) {
      if (values_.contains(field.name)) continue;
      std::string names = concat("--", field.name);
      std::replace(names.begin(), names.end(), '_', '-');
      if (names.substr(2) != field.name) names += concat(",--", field.name);
      const bool is_switch = field.type == OptionType::boolean;
      const char* const value = choices(field.type).empty() ? "NUMBER" : "NAME";
      flags.push_back({names, is_switch ? "" : value, option_help(field), &values_[field.name],
                       false, "Options of the operation", is_switch ? Text("true") : Text()});
    }
  }
}

std::map<std::string, std::string> OptionFlags::given() const {
  std::map<std::string, std::string> options;
  for (const auto& [name, value] : values_) {
    if (value) options[name] = *value;
  }
  return options;
}

MemoryFlag::MemoryFlag(std::vector<Flag>& flags) {
  flags.push_back({"--max-bytes", "N",
                   "The most memory that a case may take beyond its files (4 GiB)", &max_bytes_});
}

int64_t MemoryFlag::max_bytes() const {
  if (!max_bytes_) return cases::kDefaultMaxBytes;
  const int64_t bytes = cases::parse_integer("--max-bytes", *max_bytes_);
  if (bytes < 0) fail("--max-bytes: expected at least 0, got ", bytes);
  return bytes;
}

ReadFlags::ReadFlags(std::vector<Flag>& flags) : limit_(flags) {
  flags.push_back({"--int16-as", "DTYPE", "Read uint16 and int16 tensors as bits of bf16 or f16",
                   &int16_as_, false, "Reading files"});
}

cases::ReadOptions ReadFlags::options() const {
  cases::ReadOptions options;
  if (int16_as_) {
    const DType dtype = parse_dtype("--int16-as", *int16_as_);
    if (size_of(dtype) != 2) fail("--int16-as: expected bf16 or f16, got ", dtype);
    options.int16_as = dtype;
  }
  options.max_bytes = limit_.max_bytes();
  return options;
}

}  // namespace lastbit::cli
