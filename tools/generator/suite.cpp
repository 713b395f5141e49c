#include "cases/text.hpp"
#include "generator/generate.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cases {
namespace {

struct Row {
  const char* label;
  const char* shape;
  /// Optional inputs, OPTION=VALUE, a kind of values, `f32_parameters` or `seqlens=1+0+2`.
  const char* words = "";
};

constexpr const char* kFlavours[] = {"cuda_fast", "cuda_precise", "portable"};

class SuiteBuilder {
 public:
  explicit SuiteBuilder(int64_t seed) : seed_(seed) {}

  /// Every operation gets `typical` in each kind of values and each flavour, then its own rows.
  void add(const char* name, const Row& typical, std::initializer_list<Row> rows) {
    operation_ = &operation_named(name);
    for (const char* values : kValuesNames) {
      add_row(values, typical.shape, concat(typical.words, " ", values));
    }
    for (const OptionField& field : operation_->options) {
      if (field.type != OptionType::math) continue;
      for (const char* math : kFlavours) {
        add_row(math, typical.shape, concat(typical.words, " special math=", math));
      }
    }
    for (const Row& row : rows) add_row(row.label, row.shape, row.words);
  }

  void add_row(const std::string& label, const std::string& shape, const std::string& words) {
    Recipe recipe{.operation = operation_, .shape = shape, .seed = seed_};
    for (const std::string& word : split(words, ' ')) apply(word, recipe);
    for (const DType dtype : {DType::bf16, DType::f16, DType::f32}) {
      recipe.dtype = dtype;
      cases.push_back({concat(operation_->name, "-", label, "-", dtype), recipe});
    }
  }

  std::vector<SuiteCase> cases;

 private:
  static void apply(const std::string& word, Recipe& recipe) {
    const std::vector<std::string> sides = split(word, '=');
    uint8_t values = 0;
    if (word.empty()) return;
    if (sides[0] == "seqlens") {
      for (const std::string& length : split(sides[1], '+')) {
        recipe.seqlens.push_back(parse_integer("seqlens", length));
      }
    } else if (sides.size() == 2) {
      recipe.options[sides[0]] = sides[1];
    } else if (word == "f32_parameters") {
      recipe.parameter_dtype = DType::f32;
    } else if (parse_choice("values", word, kValuesNames, values).ok()) {
      recipe.values = static_cast<Values>(values);
    } else {
      recipe.with.push_back(word);
    }
  }

  int64_t seed_;
  const Operation* operation_ = nullptr;
};

void add_streaming(SuiteBuilder& suite) {
  suite.add("elementwise", {"", "4,257"}, {{"empty", "0,16"}});
  for (const char* function : names(Function{})) {
    suite.add_row(function, "2,515", concat("special function=", function));
  }
  suite.add("swiglu", {"", "6,520"},
            {{"one", "1,1"},
             {"below_tile", "3,127"},
             {"tile", "3,128"},
             {"past_tile", "2,1025"},
             {"two_tensors", "5,200", "gate"},
             {"empty", "0,16"}});
  suite.add("residual", {"", "6,520"},
            {{"one", "1,1"},
             {"below_tile", "3,127"},
             {"tile", "3,128"},
             {"past_tile", "2,1025"},
             {"f32_scale", "5,200", "f32_parameters ties"},
             {"empty", "0,16"}});
  const std::initializer_list<Row> rotary = {{"one_pair", "1,1,1,2"},
                                             {"partial", "2,3,3,128,96", "f32_parameters"},
                                             {"ragged", "1,5,2,71,34"},
                                             {"wide", "1,2,2,256", "f32_parameters ties"},
                                             {"table_per_batch", "3,4,2,32,Bc=3"},
                                             {"no_tables", "2,3,2,33,0"},
                                             {"empty", "2,0,2,16"}};
  suite.add("cast_rope", {"", "2,7,3,64"}, rotary);
  suite.add("rms_rope", {"", "2,7,3,64"}, rotary);
  suite.add_row("grouped", "1,5,8,128,Hk=2", "eps=1e-5");
  suite.add("silu_pad_frames", {"", "2,2,3,7,34"},
            {{"unpadded", "1,3,2,4,16", "padding=0 front=0"},
             {"widest_padding", "1,1,2,4,5", "padding=3 front=1"},
             {"past_tile", "1,2,1,3,129", "padding=2"},
             {"empty", "1,0,2,3,3"}});
  suite.add("gdn_gating", {"", "65,32"},
            {{"one", "1,1"},
             {"ragged", "31,17", "f32_parameters"},
             {"sharp", "9,130", "beta=0.7 threshold=3"},
             {"empty", "0,16"}});
}

void add_convolutions(SuiteBuilder& suite) {
  const std::initializer_list<Row> sequences = {
      {"plain", "2,16,32"},
      {"short", "3,2,33", "initial_state bias"},
      {"one_tap", "1,9,17,1", "bias activation=relu"},
      {"two_taps", "2,31,15,2", "initial_state activation=relu"},
      {"three_taps", "1,65,65,3", "residual f32_parameters activation=silu"},
      {"nine_taps", "1,33,20,9,12", "initial_state bias"},
      {"wide", "1,5,257", "bias activation=silu"},
      {"long", "2,513,5", "bias activation=silu"},
      {"packed", "D=33", "seqlens=1+0+2+3+64+0+17 initial_state bias activation=silu"},
      {"packed_fresh", "D=16", "seqlens=0+5+1+260+0"},
      {"seq_idx", "2,45,20", "seq_idx bias residual activation=silu"},
      {"bias_first", "2,33,40", "order=bias_first bias initial_state activation=silu special"},
      {"bias_first_subnormal", "1,17,33", "order=bias_first bias residual subnormal"},
      {"empty", "2,0,8", "initial_state"}};
  suite.add("causal_conv1d", {"", "2,37,48", "bias initial_state activation=silu"}, sequences);
  suite.add("causal_conv1d_backward",
            {"", "2,37,48", "bias initial_state d_final_state activation=silu"}, sequences);
  suite.add_row("state_gradient", "2,1,17,4,5", "initial_state d_final_state");
  suite.add("causal_conv1d_states", {"", "2,3,33", "initial_state"},
            {{"fresh", "2,2,17"}, {"packed", "D=20,S=3", "seqlens=1+0+9+3 initial_state"}});
  suite.add("causal_conv1d_update", {"", "4,1,264", "bias activation=silu"},
            {{"least_state", "2,1,129,4,3", "bias activation=silu"},
             {"two_taps", "3,1,64,2", "residual activation=relu f32_parameters"},
             {"tokens", "2,6,33,3,5", "bias"},
             {"slots", "5,2,48", "state_indices bias activation=silu"},
             {"ring", "3,3,33,4,7", "cache_seqlens bias"},
             {"ring_lapped", "4,9,17,4,4", "cache_seqlens state_indices"},
             {"bias_first", "2,1,130", "order=bias_first bias activation=silu special"},
             {"empty", "2,0,8"}});
}

void add_scans(SuiteBuilder& suite) {
  suite.add("mamba3_siso", {"", "2,13,2,16,32", "D Z state"},
            {{"plain", "1,9,1,8,16"},
             {"model_head", "1,5,2,64,128,1,32", "D Z f32_parameters"},
             {"ragged", "1,7,6,19,37,2,18", "D state"},
             {"long", "1,131,1,5,16,A=0", "Z"},
             {"step", "3,1,2,32,64", "D Z stream_state"},
             {"packed", "H=2,P=17,N=16", "seqlens=1+0+33+2 D state"},
             {"packed_stream", "H=1,P=8,N=20", "seqlens=0+3+17 stream_state"},
             {"tanh_wrapped", "1,40,2,8,16", "angles=tanh_wrapped Z state"},
             {"empty", "2,0,1,4,8", "state"}});
  suite.add("gated_delta_rule", {"", "2,13,2,32", "initial_state l2norm=true"},
            {{"plain", "1,9,1,16"},
             {"model_head", "1,5,1,128,128,2", "l2norm=true"},
             {"ragged", "1,7,2,37,19,6", "initial_state scale=0.3"},
             {"long", "1,131,1,16,5", "l2norm=true"},
             {"step", "3,1,1,64,48,2", "state_indices l2norm=true"},
             {"packed", "H=2,K=16,V=17", "seqlens=1+0+33+2 initial_state"},
             {"packed_slots", "H=1,K=20,V=8", "seqlens=4+3+0+17 state_indices"},
             {"empty", "2,0,1,8", "initial_state"}});
}

}  // namespace

std::vector<SuiteCase> suite(int64_t seed) {
  SuiteBuilder builder(seed);
  add_streaming(builder);
  add_convolutions(builder);
  add_scans(builder);
  return builder.cases;
}

}  // namespace lastbit::cases
