#include "diagnosis/model.hpp"

#include <optional>
#include <utility>

namespace lastbit::cases {

Subject::Subject(const Case& source, const std::string& name)
    : contents(source),
      actual(source.outputs.at(name)),
      output(output_field(*source.operation, name)->name),
      call(bind_inputs(source)) {}

const Array* Subject::find(const std::string& input) const {
  const auto found = contents.inputs.find(input);
  return found == contents.inputs.end() ? nullptr : &found->second;
}

void run_other_units(const Subject& subject, const Model& model, Arithmetic& arithmetic,
                     int64_t done, int64_t stride, const Emit& emit) {
  const bool is_large = subject.actual.bytes.size() > kStreamingChunkBytes;
  int64_t release_at = model.units / 16;
  for (int64_t distance = stride; distance < model.units; distance += stride) {
    model.run(arithmetic, (done + distance) % model.units, emit);
    if (!is_large || distance < release_at) continue;
    release_at += model.units / 16;
    subject.actual.bytes.release_pages();
    for (const auto& input : subject.contents.inputs) input.second.bytes.release_pages();
  }
}

double saturated(DType dtype, double value) {
  if (!detail::is_fp8(dtype)) return value;
  const double largest = value_of(dtype, detail::fp8_of(dtype).largest);
  return std::clamp(value, -largest, largest);
}

Model pointwise(const Subject& subject, DType dtype, Math math, Formula formula) {
  return {dtype, math, subject.actual.size(), [](int64_t position) { return position; },
          [formula = std::move(formula)](Arithmetic& a, int64_t position, const Emit& emit) {
            emit(position, formula(a, position));
          }};
}

Model pointwise_sums(const Subject& subject, DType dtype, int64_t terms, Formula formula) {
  Model model = pointwise(subject, dtype, Math::automatic, std::move(formula));
  model.harmless_share = Noise::share_of_sum(static_cast<double>(terms));
  return model;
}

double carried_bias(Arithmetic& arithmetic, const Array& bias, int64_t position, int64_t terms) {
  const double value = arithmetic.parameter(bias, position);
  return arithmetic.blurred(value,
                            Noise::share_of_sum(static_cast<double>(terms)) * std::abs(value));
}

Packing::Packing(const Subject& subject, const Array& tokens)
    : offsets_(subject.find("cu_seqlens")),
      slots_(subject.find("state_indices")),
      flags_(subject.find("has_initial_state")),
      accepted_(subject.find("num_accepted")),
      rows_(tokens.view.shape[0]),
      tokens_(tokens.view.shape[1]) {
  for (const OptionField& field : subject.call.operation().options) {
    if (std::string_view(field.name) != "pad_slot") continue;
    pad_slot_ = subject.call.at<std::optional<int64_t>>(field.offset).value_or(-1);
  }
  for (int64_t index = 0; slots_ != nullptr && index < count(); ++index) {
    const Sequence sequence = at(index);
    const int64_t written = has_drafts() ? sequence.end - sequence.begin : 1;
    for (int64_t i = 0; sequence.slot >= 0 && i < written; ++i) users_[slot_of(index, i)] = index;
  }
}

int64_t Packing::slot_of(int64_t index, int64_t token) const {
  if (slots_ == nullptr) return index;
  const int64_t slot = slots_->integer(has_drafts() ? index * slots_->view.width() + token : index);
  return slot == pad_slot_ ? -1 : slot;
}

Packing::Sequence Packing::at(int64_t index) const {
  const bool packed = offsets_ != nullptr;
  return {index,
          packed ? 0 : index,
          packed ? offsets_->integer(index) : 0,
          packed ? offsets_->integer(index + 1) : tokens_,
          slot_of(index, 0),
          flags_ != nullptr && flags_->integer(index) == 0,
          accepted_ != nullptr ? accepted_->integer(index) : (has_drafts() ? 1 : 0)};
}

Packing::Sequence Packing::around(int64_t row, int64_t token) const {
  if (offsets_ == nullptr) return at(row);
  int64_t low = 0;
  for (int64_t high = count(); high - low > 1;) {
    const int64_t middle = (low + high) / 2;
    (offsets_->integer(middle) <= token ? low : high) = middle;
  }
  return at(low);
}

int64_t Packing::user_of(int64_t slot) const {
  if (slots_ == nullptr) return slot;
  const auto found = users_.find(slot);
  return found == users_.end() ? -1 : found->second;
}

Model model_of(const Subject& subject) {
#define LASTBIT_MODEL_ENTRY(name, Args) {#name, name##_model},
  const std::map<std::string_view, Model (*)(const Subject&)> models = {
      LASTBIT_FOR_EACH_OPERATION(LASTBIT_MODEL_ENTRY)};
#undef LASTBIT_MODEL_ENTRY
  return models.at(subject.contents.operation->name)(subject);
}

}  // namespace lastbit::cases
