#include "cases/spelling.hpp"

#include <algorithm>
#include <cctype>
#include <span>

#include "cases/case.hpp"
#include "cases/text.hpp"

namespace lastbit::cases {
namespace {

/// Any of the first names means the first of the second that exists.
struct Synonyms {
  const char* theirs;
  const char* ours;
};

constexpr Synonyms kOperations[] = {
    {"silu_and_mul silu_mul", "swiglu"},
    {"causal_conv1d_fn conv1d", "causal_conv1d"},
    {"chunk_gated_delta_rule fused_recurrent_gated_delta_rule delta_rule", "gated_delta_rule"},
    {"selective_scan_fn", "selective_scan"},
    {"rotary_embedding apply_rotary_emb apply_rotary_pos_emb", "rope"},
    {"mm bmm gemm", "matmul"},
};

constexpr Synonyms kInputs[] = {
    {"input hidden_states u", "x"},
    {"up up_proj", "value"},
    {"gate_proj", "gate"},
    {"w weights gamma", "weight"},
    {"b", "bias"},
    {"query", "q"},
    {"key", "k"},
    {"value", "v"},
    {"delta", "dt"},
    {"delta_bias", "dt_bias"},
    {"h0 initial_state initial_states state conv_state conv_states recurrent_state",
     "initial_state state ssm_state"},
    {"position_ids", "positions"},
    {"query_start_loc", "cu_seqlens"},
    {"cache_indices conv_state_indices ssm_state_indices", "state_indices"},
    {"dout do grad_output", "dy"},
};

constexpr Synonyms kOutputs[] = {
    {"out o output result", "y"},
    {"ht final_state final_states last_state conv_state", "final_state state ssm_state"},
    {"dw", "d_weight"},
    {"db", "d_bias"},
    {"dh0 d_initial_states", "d_initial_state"},
};

constexpr Synonyms kOptions[] = {
    {"act", "activation"},
    {"use_qk_l2norm_in_kernel", "l2norm"},
    {"delta_softplus dt_softplus", "softplus"},
};

std::string folded(std::string_view name) {
  std::string letters;
  for (const unsigned char letter : name) {
    if (letter != '_' && letter != '-') letters += static_cast<char>(std::tolower(letter));
  }
  return letters;
}

std::string resolved(std::string_view given, const Texts& known,
                     std::span<const Synonyms> synonyms) {
  if (contains(known, given)) return std::string(given);
  const auto find = [](const Texts& names, std::string_view name) {
    return std::ranges::find(names, folded(name), folded);
  };
  if (const auto same = find(known, given); same != known.end()) return *same;
  for (const Synonyms& row : synonyms) {
    const Texts theirs = split(row.theirs, ' ');
    if (find(theirs, given) == theirs.end()) continue;
    for (const std::string& ours : split(row.ours, ' ')) {
      if (const auto meant = find(known, ours); meant != known.end()) return *meant;
    }
  }
  return std::string(given);
}

}  // namespace

Texts operation_names() { return texts_of(operations(), &Operation::name); }

Texts tensor_names(const Operation& operation, bool (TensorField::*is_listed)() const) {
  Texts names;
  for (const TensorField& field : operation.tensors) {
    if ((field.*is_listed)()) names.emplace_back(field.name);
  }
  return names;
}

std::string operation_name(std::string_view given) {
  return resolved(given, operation_names(), kOperations);
}

std::string input_name(const Operation& operation, std::string_view given) {
  return resolved(given, tensor_names(operation, &TensorField::is_read), kInputs);
}

std::string output_name(const Operation& operation, std::string_view given) {
  Texts known = texts_of(operation.tensors, &TensorField::name);
  std::erase_if(known, [&](const auto& name) { return output_field(operation, name) == nullptr; });
  const std::string name = resolved(given, known, kOutputs);
  return output_field(operation, name) != nullptr ? name : resolved(given, known, kInputs);
}

std::string option_name(const Operation& operation, std::string_view given) {
  return resolved(given, texts_of(operation.options, &OptionField::name), kOptions);
}

}  // namespace lastbit::cases
