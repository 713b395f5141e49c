#include "generator/generate.hpp"

#include <algorithm>
#include <set>

#include "cases/compute.hpp"
#include "cases/spelling.hpp"
#include "cases/text.hpp"
#include "generator/fill.hpp"
#include "generator/sizes.hpp"

namespace lastbit::cases {
namespace {

int64_t parse_size(std::string_view argument, const std::string& text) {
  const int64_t size = parse_integer(argument, text);
  if (size < 0 || size > INT32_MAX) fail(argument, ": expected 0 to ", INT32_MAX, ", got ", size);
  return size;
}

class Generator {
 public:
  /// Without `draws_values` the tensors have their shapes and dtypes, but take no memory.
  Generator(const Recipe& recipe, bool draws_values)
      : recipe_(recipe),
        blueprint_(blueprint_of(*recipe.operation)),
        draws_values_(draws_values),
        result_{recipe.operation} {
    read_options();
    read_extras();
    read_sizes();
  }

  Case inputs() {
    const DType rounded_to =
        blueprint_.rounds_to_bf16 ? DType::bf16 : recipe_.output_dtype.value_or(recipe_.dtype);
    const Aim aim{recipe_.values, recipe_.seed, rounded_to, function_};
    for (const InputPlan& plan : blueprint_.inputs) {
      if (!holds(plan.condition)) continue;
      const Dims dims = shape_of(*recipe_.operation, plan.name, sizes_);
      const DTypeSet accepted = input_field(*recipe_.operation, plan.name)->dtypes;
      if (accepted == kCaches && extras_.contains("q8_0")) {
        add_quantised(plan.name, dims, aim);
        continue;
      }
      const DType dtype = accepted.preferring(dtype_of(plan.storage));
      add(plan.name, dtype, dims, [&] {
        if (plan.fill == Fill::blocks) return random_weights(format(), layout(), dims, aim);
        return plan.is_table() && recipe_.tables == Tables::model
                   ? model_table(plan.fill, dtype, dims, repetition(plan))
                   : random_input(plan, dtype, dims, aim);
      });
    }
    add_indices();
    if (recipe_.output_dtype) ask_for_output(*recipe_.output_dtype);
    return result_;
  }

 private:
  void read_options() {
    for (const auto& [name, text] : blueprint_.options) result_.set_option(name, text);
    for (const auto& [name, text] : recipe_.options) result_.set_option(name, text);
    for (const auto& [choice, sizes] : blueprint_.sizes_with) {
      const Texts sides = split(choice, '=');
      if (result_.option(sides[0]) != sides[1]) continue;
      for (const auto& size : sizes) {
        const auto known =
            std::ranges::find(defaults_, size.first, &Assignments::value_type::first);
        known == defaults_.end() ? defaults_.emplace_back(size) : * known = size;
      }
    }
    names_ = keys_of(defaults_);
    const std::string function = result_.option("function");
    if (!function.empty()) function_ = parse_name<Function>("function", function);
  }

  void read_extras() {
    const Texts& known = blueprint_.extras;
    for (const std::string& extra : recipe_.with) {
      extras_.insert(contains(known, extra) ? extra : input_name(*recipe_.operation, extra));
    }
    if (!recipe_.seqlens.empty()) extras_.insert("cu_seqlens");
    if (extras_.contains("num_accepted") && contains(known, "num_accepted")) {
      extras_.insert("state_indices");
    }
    for (const std::string& extra : extras_) {
      if (contains(known, extra)) continue;
      fail(recipe_.operation->name, ": --with: got ", quote(extra), ", expected ",
           known.empty() ? "nothing" : "one of ", join(known));
    }
  }

  void read_sizes() {
    const Texts given = split(recipe_.shape, ',');
    for (size_t i = 0; i < given.size(); ++i) {
      const size_t equals = given[i].find('=');
      const bool in_order = equals == std::string::npos && i < names_.size();
      const std::string name = in_order ? names_[i] : given[i].substr(0, equals);
      if (!contains(names_, name)) {
        fail(recipe_.operation->name, ": --shape: expected the sizes ", join(names_), ", got ",
             quote(recipe_.shape));
      }
      fix(name, parse_size("--shape", given[i].substr(equals + 1)), "--shape");
    }
    for (const auto& [option, name] : blueprint_.size_options) {
      if (!recipe_.options.contains(option)) continue;
      fix(name, parse_size(option, recipe_.options.at(option)), option);
    }
    if (extras_.contains("cu_seqlens")) fix(names_[0], 1, "packing");
    if (!recipe_.seqlens.empty()) {
      int64_t total = 0;
      for (const int64_t length : recipe_.seqlens) total += parse_size("--seqlens", concat(length));
      fix(names_[1], total, "--seqlens");
    }
    for (const auto& [name, size] : defaults_) sizes_.emplace(name, evaluate_length(size, sizes_));
    derive_from_sizes();
  }

  void derive_from_sizes() {
    for (const auto& [option, name] : blueprint_.size_options)
      result_.set_option(option, concat(sizes_.at(name)));
    for (const std::string& option : blueprint_.length_options) {
      sizes_[option] = parse_size(option, result_.option(option));
    }
    if (!result_.option("format").empty()) sizes_["S"] = row_bytes_of(format(), sizes_.at("K"));
    lengths_ = recipe_.seqlens;
    if (extras_.contains("cu_seqlens") && lengths_.empty()) {
      lengths_ = random_lengths(sizes_.at(names_[1]), recipe_.seed);
    }
    const int64_t sequences = lengths_.empty() ? sizes_.at(names_[0]) : std::ssize(lengths_);
    sizes_["sequences"] = sequences;
    sizes_["slots"] =
        sequences * (has_drafts() ? longest() : 1) + (extras_.contains("state_indices") ? 2 : 0);
  }

  WeightFormat format() const {
    return parse_name<WeightFormat>("format", result_.option("format"));
  }
  WeightLayout layout() const {
    const std::string given = result_.option("layout");
    if (!given.empty()) return parse_name<WeightLayout>("layout", given);
    return result_.option("unpack") == "true" ? WeightLayout::packed_1 : WeightLayout::gguf;
  }

  bool has_drafts() const { return blueprint_.has_draft_slots && extras_.contains("num_accepted"); }
  /// Of the sequences, but at least 1.
  int64_t longest() const {
    return std::max<int64_t>(1,
                             lengths_.empty() ? sizes_.at(names_[1]) : std::ranges::max(lengths_));
  }

  void fix(const std::string& name, int64_t size, std::string_view source) {
    const int64_t earlier = sizes_.emplace(name, size).first->second;
    if (earlier != size) fail(source, " needs ", name, " = ", size, ", got ", name, " = ", earlier);
  }

  bool holds(const Texts& condition) const {
    const auto brings = [&](const std::string& word) {
      if (word.starts_with('!')) return !extras_.contains(word.substr(1));
      return extras_.contains(word) || word == concat("function=", name_of(function_)) ||
             (sizes_.contains(word) && sizes_.at(word) > 0);
    };
    return condition.empty() || std::ranges::any_of(condition, brings);
  }

  Repetition repetition(const InputPlan& table) const {
    const auto is_set = [&](const char* option) { return result_.option(option) == "true"; };
    if (table.nouns.back().ends_with("frequency") && !is_set("full_width")) {
      return Repetition::none;
    }
    return is_set("interleaved") ? Repetition::pairs : Repetition::halves;
  }

  DType dtype_of(Storage storage) const {
    if (storage == Storage::f32) return DType::f32;
    if (storage == Storage::stream && extras_.contains("f32_stream")) return DType::f32;
    return storage == Storage::parameter ? recipe_.parameter_dtype.value_or(recipe_.dtype)
                                         : recipe_.dtype;
  }

  void add(const std::string& name, DType dtype, const Dims& shape,
           const std::function<Array()>& draw) {
    static constexpr int64_t kUnread = 0;  // An address, by which work in place is recognised.
    within(name, [&] { checked_size(shape); });
    result_.inputs[name] =
        draws_values_ ? draw() : Array{Tensor::contiguous(&kUnread, dtype, shape), {}};
  }

  /// An output without values chooses its form, until `complete` replaces it.
  void ask_for_output(DType dtype) {
    require_output(*recipe_.operation, "y");
    const std::optional<Tensor> usual = described_output(result_, "y");
    if (usual) result_.outputs["y"] = {Tensor::contiguous(nullptr, dtype, usual->dims()), {}};
    validate(result_);
  }

  void add_quantised(const std::string& name, Dims shape, const Aim& aim) {
    int64_t& width = shape.values[shape.rank - 1];
    if (width % 32 != 0) fail(name, ": expected a multiple of 32 channels for q8_0, got ", width);
    width = row_bytes_of(WeightFormat::q8_0, width);
    add(name, DType::u8, shape,
        [&] { return random_weights(WeightFormat::q8_0, WeightLayout::gguf, shape, aim, name); });
  }

  void add_indices() {
    const int64_t rows = sizes_.at("sequences");
    if (!lengths_.empty()) result_.inputs["cu_seqlens"] = offsets_of(lengths_);
    if (extras_.contains("seq_idx")) {
      const Dims shape{sizes_.at("B"), sizes_.at("T")};
      add("seq_idx", DType::i32, shape, [&] { return random_sequence_ids(shape, recipe_.seed); });
    }
    if (extras_.contains("state_indices")) {
      const std::string option = result_.option("pad_slot");
      const int64_t pad_slot = option.empty() ? -1 : parse_integer("pad_slot", option);
      const Dims shape = has_drafts() ? Dims{rows, longest()} : Dims{rows};
      add("state_indices", DType::i32, shape,
          [&] { return random_slots(shape, sizes_.at("slots"), pad_slot, recipe_.seed); });
    }
    const auto draw = [&](const char* name, const Dims& shape, int64_t least, int64_t count) {
      add(name, DType::i32, shape,
          [&] { return random_indices(name, shape, least, count, recipe_.seed); });
    };
    if (extras_.contains("cache_seqlens")) draw("cache_seqlens", {rows}, 0, 1000);
    if (extras_.contains("has_initial_state")) draw("has_initial_state", {rows}, 0, 2);
    if (extras_.contains("num_accepted")) draw("num_accepted", {rows}, 1, longest());
    for (const auto& [name, count, optional] : blueprint_.row_indices) {
      if (optional && !extras_.contains(name)) continue;
      draw(name.c_str(), shape_of(*recipe_.operation, name, sizes_), 0, sizes_.at(count));
    }
  }

  const Recipe& recipe_;
  const Blueprint& blueprint_;
  bool draws_values_;
  Case result_;
  Assignments defaults_ = blueprint_.sizes;
  Texts names_;
  std::set<std::string> extras_;
  Sizes sizes_;
  std::vector<int64_t> lengths_;
  Function function_ = Function::silu_fast;
};

std::string command_of(const Recipe& recipe) {
  std::string command = concat("lastbit gen ", recipe.operation->name, " --dtype ", recipe.dtype);
  const auto add = [&](std::string_view flag, const std::string& value) {
    if (!value.empty()) command += concat(" --", flag, "=", value);
  };
  if (recipe.parameter_dtype) add("parameter-dtype", concat(*recipe.parameter_dtype));
  if (recipe.output_dtype) add("output-dtype", concat(*recipe.output_dtype));
  add("shape", recipe.shape);
  add("with", join(recipe.with, ","));
  add("seqlens", join(texts_of(recipe.seqlens, concat<int64_t>), ","));
  for (const auto& [name, text] : recipe.options) add(flag_of(name), text);
  add("values", kValuesNames[static_cast<size_t>(recipe.values)]);
  if (recipe.tables != Tables::random)
    add("tables", kTablesNames[static_cast<size_t>(recipe.tables)]);
  add("seed", concat(recipe.seed));
  return command;
}

}  // namespace

void Recipe::set(const std::string& argument, const std::string& text) {
  std::string member = argument.substr(argument.find_first_not_of('-'));
  std::ranges::replace(member, '-', '_');
  const char* const name = argument.c_str();
  if (member == "dtype") dtype = parse_float_dtype(name, text, kAnyFloats);
  if (member == "output_dtype") output_dtype = parse_float_dtype(name, text, kAnyFloats);
  if (member == "parameter_dtype") parameter_dtype = parse_float_dtype(name, text);
  if (member == "shape") shape = text;
  if (member == "with") with = split(text, ',');
  if (member == "values") values = parse_name<Values>(name, text, kValuesNames);
  if (member == "tables") tables = parse_name<Tables>(name, text, kTablesNames);
  if (member == "seed") seed = parse_integer(name, text);
  if (member != "seqlens") return;
  for (const std::string& length : split(text, ',')) seqlens.push_back(parse_integer(name, length));
}

bool has_tables(const Operation& operation) {
  return std::ranges::any_of(blueprint_of(operation).inputs, &InputPlan::is_table);
}

void require_affordable(const Recipe& recipe, const Context& context, int64_t max_bytes) {
  if (recipe.tables != Tables::random && !has_tables(*recipe.operation)) {
    fail("tables: expected an operation with cos and sin, got ", recipe.operation->name);
  }
  if (kFp8Floats.has(recipe.dtype) && !recipe.operation->tensors[0].dtypes.has(recipe.dtype)) {
    fail(recipe.operation->name, ": dtype: expected ", kUsualFloats, ", got ", recipe.dtype);
  }
  const int64_t bytes = bytes_to_complete(Generator(recipe, false).inputs(), context);
  require_within(max_bytes, bytes, "the inputs and outputs need ", bytes, " bytes");
}

Case generate(const Recipe& recipe, const Context& context, int64_t max_bytes) {
  require_affordable(recipe, context, max_bytes);
  Case result = complete(Generator(recipe, true).inputs(), context, max_bytes);
  result.origin = command_of(recipe);
  return result;
}

std::string describe_recipes() {
  std::string text;
  for (const Operation* operation : operations()) {
    const Blueprint& blueprint = blueprint_of(*operation);
    const auto assigned = [](const auto& size) { return concat(size.first, "=", size.second); };
    text += concat(operation->name, "\n  --shape ", join(texts_of(blueprint.sizes, assigned), ","),
                   "\n");
    if (!blueprint.extras.empty()) text += concat("  --with ", join(blueprint.extras, ","), "\n");
    for (const auto& [name, value] : blueprint.options)
      text += concat("  --", flag_of(name), " ", value, "\n");
  }
  return text;
}

}  // namespace lastbit::cases
