#include <span>

#include "cases/json.hpp"
#include "cases/text.hpp"
#include "cli/command.hpp"
#include "cli/flags.hpp"
#include "cli/math_survey.hpp"
#include "cli/reporter.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cli {
namespace {

using cases::concat;
using cases::Json;

std::string bits_text(uint32_t bits) { return "0x" + cases::hex(bits, 8); }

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
                                   cases::counted(std::ssize(bad_runs_), "run"),
                                   ", the first starting at ",
                                   bits_text(static_cast<uint32_t>(bad_runs_[0] * kInputsPerRun))));
    }
    if (model_) {
      parts.push_back(differences_ == 0 ? "equals the CPU model"
                                        : concat("DIFFERS from the CPU model at ",
                                                 cases::counted(differences_, "input"), ", first ",
                                                 first_input(), ": ", bits_text(first_.got),
                                                 " for ", bits_text(first_.expected)));
    }
    std::string name = name_of(function_);
    name.resize(18, ' ');
    return name + cases::join(parts, "; ") + "\n";
  }

  Json json() const {
    Json runs(Json::Kind::array);
    for (const int run : bad_runs_) runs.push(run);
    Json first;
    if (differences_ > 0) {
      first.set("input", first_input()).set("got", bits_text(first_.got));
      first.set("expected", bits_text(first_.expected));
    }
    Json json;
    json.set("function", name_of(function_)).set("same", same());
    json.set("differing_runs", recorded_.empty() ? Json() : runs);
    json.set("model", model_ ? name_of(*model_) : Json());
    json.set("differing_inputs", model_ ? differences_ : Json()).set("first_difference", first);
    return json;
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
  MathCommand() : Command("math", "Check the float32 functions on all 2^32 inputs") {
    flags.push_back(
        {"functions", "NAME", "Such as ex2_ftz or silu_precise; default: all", &functions_});
    flags.push_back({"--sample", "N", "Only N of the 256 runs of 2^24 inputs", &sample_});
    flags.push_back({"--checksums", "FILE", "Use these instead of the Hopper GPU's", &checksums_});
    flags.push_back({"--json", "", "Print one JSON object instead of text", &json_});
    examples =
        "Examples:\n"
        "  lastbit math --backend cuda      is this GPU's math that of the CPU model?\n"
        "  lastbit math exp_fast --sample 4 --backend scalar";
  }

  int run() override {
    Context context = context_flags_.context();
    if (context.backend == Backend::automatic) {
      context.backend = is_available(Backend::simd) ? Backend::simd : Backend::scalar;
    }
    const std::vector<int> runs = sample_of_runs(sample());
    Checksums checksums =
        checksums_ ? cases::within("--checksums", [&] { return read_checksums(*checksums_); })
                   : recorded_checksums();
    const std::vector<Function> functions = chosen(context.backend, checksums);
    Json results(Json::Kind::array);
    Texts differing;
    Progress progress(functions.size(), false);
    for (const Function function : functions) {
      progress.begin(name_of(function));
      const Verdict verdict(function, checksums[function], runs, context);
      progress.clear();
      if (!verdict.same()) differing.emplace_back(name_of(function));
      results.push(verdict.json());
      if (!json_) print(verdict.text());
    }
    const int64_t inputs = std::ssize(runs) * kInputsPerRun;
    const char* const target =
        name_of(context.target == Target::best ? best_target() : context.target);
    const bool simd = context.backend == Backend::simd;
    if (json_) {
      Json json;
      json.set("backend", name_of(context.backend)).set("target", simd ? target : Json());
      json.set("inputs", inputs).set("differing", differing).set("functions", results);
      print(json.dump() + "\n");
    } else {
      print(concat(cases::counted(std::ssize(functions), "function"), " on ",
                   simd ? target : name_of(context.backend), ", ", inputs, " inputs each: ",
                   differing.empty() ? "no difference" : "different in " + cases::join(differing),
                   "\n"));
    }
    if (differing.empty()) return kSuccess;
    print_error("these functions differ: " + cases::join(differing));
    return kMismatch;
  }

 private:
  int sample() const {
    const int64_t count = sample_ ? cases::parse_integer("--sample", *sample_) : kMathRuns;
    if (count < 1 || count > kMathRuns) {
      cases::fail("--sample: expected 1 to ", kMathRuns, ", got ", count);
    }
    return static_cast<int>(count);
  }

  std::vector<Function> chosen(Backend backend, const Checksums& checksums) const {
    const auto has_reference = [&](Function function) {
      return checksums.contains(function) || model_for(backend, false).has_value();
    };
    std::vector<Function> functions;
    for (const std::string& text : listed(functions_)) {
      const Function function = function_named(text);
      if (!has_reference(function)) {
        cases::fail("function: expected one with recorded checksums on the scalar backend, got ",
                    name_of(function), ", which that backend defines");
      }
      functions.push_back(function);
    }
    if (!functions.empty()) return functions;
    for (size_t index = 1; index < names(Function{}).size(); ++index) {
      const auto function = static_cast<Function>(index);
      if (has_reference(function)) functions.push_back(function);
    }
    if (functions.empty()) cases::fail("--checksums: expected at least one function, got none");
    return functions;
  }

  Texts functions_;
  Text sample_;
  Text checksums_;
  bool json_ = false;
  ContextFlags context_flags_{flags};
};

}  // namespace

Command& math_command() { return the<MathCommand>(); }

}  // namespace lastbit::cli
