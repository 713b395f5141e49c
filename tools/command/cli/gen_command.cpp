#include "cli/reporter.hpp"
#include "generator/generate.hpp"

namespace lastbit::cases::cli {
namespace {

class Gen final : public Command {
 public:
  Gen()
      : Command("gen", "Write a seeded case, or a suite of them",
                "lastbit gen causal_conv1d --shape T=65 --with bias --activation silu -o a.npz\n"
                "lastbit gen --suite cast_rope rms_rope --dtype bf16 -o goldens") {}

  int run() override {
    if (list_) {
      print(describe_recipes());
      return kSuccess;
    }
    if (!output_) fail("-o: expected where to write, got nothing; see --help");
    const Context context = context_flags_.context();
    Recipe recipe{
        .shape = join(shape_, ","), .with = listed(with_), .options = option_flags_.given()};
    recipe.set("--seqlens", join(seqlens_, ","));
    if (parameter_dtype_) recipe.set("--parameter-dtype", *parameter_dtype_);
    if (output_dtype_) recipe.set("--output-dtype", *output_dtype_);
    if (values_) recipe.set("--values", *values_);
    if (tables_) recipe.set("--tables", *tables_);
    if (seed_) recipe.set("--seed", *seed_);
    for (const std::string& dtype : listed(dtypes_)) recipe.set("--dtype", dtype);
    if (suite_) {
      write_suite(*output_, recipe, context);
      return kSuccess;
    }
    if (format_ && contains(names(WeightFormat{}), *format_)) {
      fail("--format: expected that of a suite's files, got ", *format_, "; use --weight-format");
    }
    if (ops_.size() != 1 || listed(dtypes_).size() > 1 || format_) {
      fail("without --suite, expected one operation, at most one --dtype and no --format");
    }
    recipe.operation = &operation_named(ops_[0]);
    save_case(*output_, generate(recipe, context, max_bytes_of(max_bytes_)));
    return kSuccess;
  }

 private:
  void write_suite(const std::string& folder, const Recipe& common, const Context& context) const {
    constexpr const char* kFormats[] = {"safetensors", "npz", "h"};
    const auto format = parse_name<uint8_t>("--format", format_.value_or(kFormats[0]), kFormats);
    if (!shape_.empty() || !with_.empty() || !seqlens_.empty() || values_ || parameter_dtype_ ||
        output_dtype_ || !common.options.empty()) {
      fail("--suite chooses its own shapes, inputs, values and options; expected none of them");
    }
    const int64_t max_bytes = max_bytes_of(max_bytes_);
    const std::vector<SuiteCase> chosen = suite(common, listed(ops_), listed(dtypes_));
    for (const SuiteCase& entry : chosen) {
      within(entry.name, [&] { require_affordable(entry.recipe, context, max_bytes); });
    }
    make_folder(folder);
    Progress progress(chosen.size(), progress_);
    for (const auto& [name, recipe] : chosen) {
      progress.begin(name);
      save_case(concat(folder, "/", name, ".", kFormats[format]),
                generate(recipe, context, max_bytes));
    }
    progress.clear();
    print(concat(counted(std::ssize(chosen), "case"), " in ", escaped(folder), "\n"));
  }

  static constexpr const char* kSingle = "A single case";
  const Texts& ops_ =
      flags.texts({"OP", "", "The operation; with --suite, any number (default: all)"});
  const Text& output_ = flags.text(
      {"-o,--output", "PATH", "A .safetensors, .npz or .h file; with --suite, a folder"});
  const Texts& dtypes_ = flags.texts(
      {"--dtype", "NAMES", "bf16 (the default), f16, f32, e4m3 or e5m2; a suite has all"});
  const Text& seed_ =
      flags.text({"--seed", "N", "The same seed gives the same bytes everywhere (0)"});
  const bool& suite_ =
      flags.toggle({"--suite", "", "Cover tile edges, packing, states, specials and ties"});
  const Text& tables_ = flags.text(
      {"--tables", "KIND", "Of cos and sin: random (the default), or as a model has them: model"});
  const Text& format_ = flags.text({"--format", "NAME", "Of a suite: safetensors, npz or h"});
  const bool& progress_ = flags.toggle({"--progress", "", "Show progress even without a terminal"});
  const bool& list_ =
      flags.toggle({"--list", "", "Show each operation's sizes and optional inputs"});
  const Text& max_bytes_ = flags.text(
      {"--max-bytes", "N", "The most that a case's inputs and outputs may take (4 GiB)"});
  const Texts& shape_ =
      flags.texts({"--shape", "SIZES", "In order or by name: 2,33,64 or T=33,W=3", kSingle});
  const Texts& with_ = flags.texts({"--with", "NAMES", "Optional inputs to add", kSingle});
  const Texts& seqlens_ = flags.texts({"--seqlens", "LENGTHS", "Pack these sequences", kSingle});
  const Text& values_ =
      flags.text({"--values", "KIND", "normal, special, subnormal, ties or small", kSingle});
  const Text& parameter_dtype_ =
      flags.text({"--parameter-dtype", "NAME", "Of weights, biases, scales and tables", kSingle});
  const Text& output_dtype_ =
      flags.text({"--output-dtype", "NAME", "Of y, if the operation offers a choice", kSingle});
  OptionFlags option_flags_{flags};
  ContextFlags context_flags_{flags};
};

}  // namespace

Command& gen_command() { return the<Gen>(); }

}  // namespace lastbit::cases::cli
