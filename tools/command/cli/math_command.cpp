#include <charconv>
#include <span>

#include "cases/json.hpp"
#include "cases/text.hpp"
#include "cli/math_survey.hpp"
#include "cli/reporter.hpp"
#include "math_checksums.json.hpp"

namespace lastbit::cases::cli {
namespace {

std::string bits_text(uint32_t bits) { return "0x" + hex(bits, 8); }

/// For some functions, a checksum for each run.
using Checksums = std::map<Function, std::vector<uint64_t>>;

/// From a JSON object that has, for each function's name, a list of sums in hex.
Checksums parse_checksums(std::string_view source) {
  const Json json = parse_json(source);
  Checksums checksums;
  for (const auto& [name, list] : expect(json, Kind::object, "the file").items()) {
    std::vector<uint64_t>& sums = checksums[parse_name<Function>("function", name)];
    for (const Json& item : expect(list, Kind::array, name)) {
      const std::string text = expect(item, Kind::string, name);
      const char* const end = text.data() + text.size();
      const auto [stop, error] = std::from_chars(text.data(), end, sums.emplace_back(), 16);
      if (error != std::errc() || stop != end) {
        fail(name, ": expected a 64-bit sum in hex, got ", quote(text));
      }
    }
    if (sums.size() != kMathRuns) fail(name, ": expected ", kMathRuns, " sums, got ", sums.size());
  }
  return checksums;
}

/// What results are compared with one by one. A GPU always has a model; SIMD needs one only where
/// nothing was recorded.
std::optional<Backend> model_for(Backend backend, bool is_recorded) {
  if (backend == Backend::cuda) {
    return is_available(Backend::simd) ? Backend::simd : Backend::scalar;
  }
  if (backend == Backend::simd && !is_recorded) return Backend::scalar;
  return std::nullopt;
}

class Verdict {
 public:
  Verdict(Function function, std::span<const uint64_t> recorded, const std::vector<int>& runs,
          const Context& context)
      : function_(function),
        recorded_(recorded),
        model_(model_for(context.backend, !recorded.empty())) {
    const std::vector<RunResult> results = survey(function, runs, context, model_);
    for (size_t i = 0; i < runs.size(); ++i) {
      if (!recorded_.empty() && results[i].checksum != recorded_[static_cast<size_t>(runs[i])]) {
        bad_runs_.push_back(runs[i]);
      }
      if (differences_ == 0) first_ = results[i].first;
      differences_ += results[i].differences;
    }
  }

  bool same() const { return bad_runs_.empty() && differences_ == 0; }

  std::string text() const {
    Texts parts;
    if (!recorded_.empty()) {
      parts.push_back(bad_runs_.empty()
                          ? "equals the recorded checksums"
                          : concat("DIFFERS from the recorded checksums in ",
                                   counted(std::ssize(bad_runs_), "run"),
                                   ", the first starting at ",
                                   bits_text(static_cast<uint32_t>(bad_runs_[0] * kInputsPerRun))));
    }
    if (model_) {
      parts.push_back(differences_ == 0
                          ? "equals the CPU model"
                          : concat("DIFFERS from the CPU model at ", counted(differences_, "input"),
                                   ", first ", first_input(), ": ", bits_text(first_.got), " for ",
                                   bits_text(first_.expected)));
    }
    return padded(name_of(function_), 18) + join(parts, "; ") + "\n";
  }

  Json json() const {
    const Json first = {{"input", first_input()},
                        {"got", bits_text(first_.got)},
                        {"expected", bits_text(first_.expected)}};
    return {{"function", name_of(function_)},
            {"same", same()},
            {"differing_runs", or_null(!recorded_.empty(), bad_runs_)},
            {"model", model_ ? name_of(*model_) : Json()},
            {"differing_inputs", or_null(model_.has_value(), differences_)},
            {"first_difference", or_null(differences_ > 0, first)}};
  }

 private:
  std::string first_input() const {
    if (function_ != Function::div_full) return bits_text(first_.input);
    return concat(bits_text(first_.input), " / ", bits_text(divisor_for(first_.input)));
  }

  Function function_;
  std::span<const uint64_t> recorded_;
  std::optional<Backend> model_;
  std::vector<int> bad_runs_;
  int64_t differences_ = 0;
  Difference first_;
};

class MathCommand final : public Command {
 public:
  MathCommand()
      : Command("math", "Check the float32 functions on all 2^32 inputs",
                "  lastbit math --backend cuda      is this GPU's math that of the CPU model?\n"
                "  lastbit math exp_fast --sample 4 --backend scalar") {}

  int run() override {
    Context context = context_flags_.context();
    if (context.backend == Backend::automatic) {
      context.backend = is_available(Backend::simd) ? Backend::simd : Backend::scalar;
    }
    const std::vector<int> runs =
        sample_of_runs(static_cast<int>(count_of("--sample", sample_, 1, kMathRuns, kMathRuns)));
    Checksums checksums = within("--checksums", [&] {
      return parse_checksums(checksums_ ? Bytes::map_file(*checksums_).view : kChecksumsJson);
    });
    const std::vector<Function> functions = chosen(context.backend, checksums);
    Json results = Json::array();
    Texts differing;
    Progress progress(functions.size(), false);
    for (const Function function : functions) {
      progress.begin(name_of(function));
      const Verdict verdict(function, checksums[function], runs, context);
      progress.clear();
      if (!verdict.same()) differing.emplace_back(name_of(function));
      results.push_back(verdict.json());
      if (!json_) print(verdict.text());
    }
    const int64_t inputs = std::ssize(runs) * kInputsPerRun;
    const char* const target =
        name_of(context.target == Target::best ? best_target() : context.target);
    const bool simd = context.backend == Backend::simd;
    if (json_) {
      const Json json = {{"backend", name_of(context.backend)},
                         {"target", or_null(simd, target)},
                         {"inputs", inputs},
                         {"differing", differing},
                         {"functions", results}};
      print(one_line(json) + "\n");
    } else {
      print(concat(counted(std::ssize(functions), "function"), " on ",
                   simd ? target : name_of(context.backend), ", ", inputs, " inputs each: ",
                   differing.empty() ? "no difference" : "different in " + join(differing), "\n"));
    }
    if (differing.empty()) return kSuccess;
    print_error("these functions differ: " + join(differing));
    return kMismatch;
  }

 private:
  std::vector<Function> chosen(Backend backend, const Checksums& checksums) const {
    const auto has_reference = [&](Function function) {
      return checksums.contains(function) || model_for(backend, false).has_value();
    };
    std::vector<Function> functions;
    for (const std::string& text : listed(functions_)) {
      const Function function = parse_name<Function>("function", text);
      if (!has_reference(function)) {
        fail("function: expected one with recorded checksums on the scalar backend, got ",
             name_of(function), ", which that backend defines");
      }
      functions.push_back(function);
    }
    if (!functions.empty()) return functions;
    for (size_t index = 1; index < names(Function{}).size(); ++index) {
      const auto function = static_cast<Function>(index);
      if (has_reference(function)) functions.push_back(function);
    }
    if (functions.empty()) fail("--checksums: expected at least one function, got none");
    return functions;
  }

  const Texts& functions_ =
      flags.texts({"functions", "NAME", "Such as ex2_ftz or silu_precise; default: all"});
  const Text& sample_ = flags.text({"--sample", "N", "Only N of the 256 runs of 2^24 inputs"});
  const Text& checksums_ =
      flags.text({"--checksums", "FILE", "Use these instead of the Hopper GPU's"});
  const bool& json_ = flags.toggle({"--json", "", "Print one JSON object instead of text"});
  ContextFlags context_flags_{flags};
};

}  // namespace

Command& math_command() { return the<MathCommand>(); }

}  // namespace lastbit::cases::cli
