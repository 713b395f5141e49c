#include "diagnosis/model.hpp"

#include <utility>

#include "cases/compute.hpp"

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

Model pointwise(const Subject& subject, DType dtype, Math math, Formula formula) {
  return {dtype, math, subject.actual.size(), [](int64_t position) { return position; },
          [formula = std::move(formula)](Arithmetic& a, int64_t position, const Emit& emit) {
            emit(position, formula(a, position));
          }};
}

Packing::Packing(const Subject& subject, const Array& tokens)
    : offsets_(subject.find("cu_seqlens")),
      slots_(subject.find("state_indices")),
      rows_(tokens.view.shape[0]),
      tokens_(tokens.view.shape[1]) {
  for (int64_t i = 0; slots_ != nullptr && i < slots_->size(); ++i) users_[slots_->integer(i)] = i;
}

Packing::Sequence Packing::at(int64_t index) const {
  const int64_t slot = slots_ != nullptr ? slots_->integer(index) : index;
  if (offsets_ == nullptr) return {index, index, 0, tokens_, slot};
  return {index, 0, offsets_->integer(index), offsets_->integer(index + 1), slot};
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
