#include "cases/text.hpp"
#include "cli/flags.hpp"
#include "cli/reporter.hpp"
#include "generator/generate.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cli {
namespace {

using cases::concat;
using cases::fail;

class Gen final : public Command {
 public:
  Gen() : Command("gen", "Write a seeded case, or a suite of them") {
    const char* const single = "A single case";
    flags.push_back({"OP", "", "The operation; with --suite, any number (default: all)", &ops_});
    flags.push_back({"-o,--output", "PATH",
                     "A .safetensors, .npz or .h file; with --suite, a folder", &output_});
    flags.push_back(
        {"--dtype", "NAMES", "bf16 (the default), f16 or f32; a suite has all three", &dtypes_});
    flags.push_back({"--seed", "N", "The same seed gives the same bytes everywhere (0)", &seed_});
    flags.push_back(
        {"--suite", "", "Cover tile edges, packing, states, specials and ties", &suite_});
    flags.push_back({"--tables", "KIND",
                     "Of cos and sin: random (the default), or as a model has them: model",
                     &tables_});
    flags.push_back({"--format", "NAME", "Of a suite: safetensors, npz or h", &format_});
    flags.push_back({"--progress", "", "Show progress even without a terminal", &progress_});
    flags.push_back({"--list", "", "Show each operation's sizes and optional inputs", &list_});
    flags.push_back(
        {"--shape", "SIZES", "In order or by name: 2,33,64 or T=33,W=3", &shape_, false, single});
    flags.push_back({"--with", "NAMES", "Optional inputs to add", &with_, false, single});
    flags.push_back({"--seqlens", "LENGTHS", "Pack these sequences", &seqlens_, false, single});
    flags.push_back(
        {"--values", "KIND", "normal, special, subnormal, ties or small", &values_, false, single});
    flags.push_back({"--parameter-dtype", "NAME", "Of weights, biases, scales and tables",
                     &parameter_dtype_, false, single});
    examples =
        "Examples:\n"
        "lastbit gen causal_conv1d --shape T=65 --with bias --activation silu -o a.npz\n"
        "lastbit gen --suite cast_rope rms_rope --dtype bf16 -o goldens";
  }

  int run() override {
    if (list_) {
      print(cases::describe_recipes());
      return kSuccess;
    }
    if (!output_) fail("-o: expected where to write, got nothing; see --help");
    const Context context = context_flags_.context();
    if (suite_) {
      write_suite(*output_, context);
    } else {
      save_case(*output_, generate(recipe(), context, limit_.max_bytes()));
    }
    return kSuccess;
  }

 private:
  int64_t seed() const { return seed_ ? cases::parse_integer("--seed", *seed_) : 0; }

  cases::Tables tables() const {
    uint8_t index = 0;
    if (tables_) cases::require(parse_choice("--tables", *tables_, cases::kTablesNames, index));
    return static_cast<cases::Tables>(index);
  }

  std::vector<DType> dtypes() const {
    std::vector<DType> chosen;
    for (const std::string& text : listed(dtypes_)) {
      chosen.push_back(parse_dtype("--dtype", text));
      if (!is_float(chosen.back())) fail("--dtype: expected f32, f16 or bf16, got ", text);
    }
    return chosen;
  }

  cases::Recipe recipe() const {
    const std::vector<DType> chosen = dtypes();
    if (ops_.size() != 1 || chosen.size() > 1 || format_) {
      fail("without --suite, expected one operation, at most one --dtype and no --format");
    }
    cases::Recipe recipe{&cases::operation_named(ops_[0])};
    if (!chosen.empty()) recipe.dtype = chosen[0];
    if (parameter_dtype_) {
      recipe.parameter_dtype = parse_dtype("--parameter-dtype", *parameter_dtype_);
    }
    recipe.shape = cases::join(shape_, ",");
    recipe.with = listed(with_);
    for (const std::string& length : listed(seqlens_)) {
      recipe.seqlens.push_back(cases::parse_integer("--seqlens", length));
    }
    recipe.options = option_flags_.given();
    uint8_t values = 0;
    if (values_) cases::require(parse_choice("--values", *values_, cases::kValuesNames, values));
    recipe.values = static_cast<cases::Values>(values);
    recipe.seed = seed();
    recipe.tables = tables();
    return recipe;
  }

  std::vector<cases::SuiteCase> chosen_cases() const {
    if (!shape_.empty() || !with_.empty() || !seqlens_.empty() || values_ || parameter_dtype_ ||
        !option_flags_.given().empty()) {
      fail("--suite chooses its own shapes, inputs, values and options; expected none of them");
    }
    return cases::suite(seed(), listed(ops_), dtypes(), tables());
  }

  void write_suite(const std::string& folder, const Context& context) const {
    constexpr const char* kFormats[] = {"safetensors", "npz", "h"};
    uint8_t format = 0;
    if (format_) cases::require(parse_choice("--format", *format_, kFormats, format));
    const std::vector<cases::SuiteCase> chosen = chosen_cases();
    for (const cases::SuiteCase& entry : chosen) {
      cases::within(entry.name,
                    [&] { require_affordable(entry.recipe, context, limit_.max_bytes()); });
    }
    cases::make_folder(folder);
    Progress progress(chosen.size(), progress_);
    for (const auto& [name, recipe] : chosen) {
      progress.begin(name);
      save_case(concat(folder, "/", name, ".", kFormats[format]),
                generate(recipe, context, limit_.max_bytes()));
    }
    progress.clear();
    print(concat(cases::counted(std::ssize(chosen), "case"), " in ", cases::escaped(folder), "\n"));
  }

  Texts ops_;
  Text output_;
  Texts dtypes_;
  Text seed_;
  bool suite_ = false;
  Text tables_;
  Text format_;
  bool progress_ = false;
  bool list_ = false;
  Texts shape_;
  Texts with_;
  Texts seqlens_;
  Text values_;
  Text parameter_dtype_;
  MemoryFlag limit_{flags};
  OptionFlags option_flags_{flags};
  ContextFlags context_flags_{flags};
};

}  // namespace

Command& gen_command() { return the<Gen>(); }

}  // namespace lastbit::cli
