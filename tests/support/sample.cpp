#include "support/sample.hpp"

#include <algorithm>
#include <cstring>
#include <optional>
#include <stdexcept>

#include "lastbit/names.hpp"

namespace lastbit::test {
namespace {

template <class Args>
Call make_call(const char* name, const Args& args) {
  const Operation* operation = find_operation(name);
  if (operation == nullptr)
    throw std::invalid_argument(std::string(name) + " is not in the catalog");
  Call call(*operation);
  call.at<Args>() = args;
  return call;
}

template <class T>
std::string optional_text(const std::optional<T>& value) {
  return value.has_value() ? std::to_string(*value) : "unset";
}

std::string option_text(const Call& call, const OptionField& field) {
  switch (field.type) {
    case OptionType::integer:
      return std::to_string(call.at<int64_t>(field.offset));
    case OptionType::real:
      return std::to_string(call.at<double>(field.offset));
    case OptionType::optional_integer:
      return optional_text(call.at<std::optional<int64_t>>(field.offset));
    case OptionType::optional_real:
      return optional_text(call.at<std::optional<double>>(field.offset));
    default:
      const auto value = call.at<uint8_t>(field.offset);
      return value < choices(field.type).size() ? choices(field.type)[value]
                                                : std::to_string(value);
  }
}

bool same_type_and_shape(const Tensor& first, const Tensor& second) {
  return first.present() && first.dtype == second.dtype && first.rank == second.rank &&
         std::equal(first.shape, first.shape + first.rank, second.shape);
}

bool is_one_view(const Tensor& first, const Tensor& second) {
  return first.data == second.data && same_type_and_shape(first, second) &&
         std::equal(first.strides, first.strides + first.rank, second.strides);
}

bool meet(const Span& first, const Span& second) {
  return std::less()(first.begin, second.end) && std::less()(second.begin, first.end);
}

bool is_broadcast(const Tensor& tensor) {
  for (int axis = 0; axis < tensor.rank; ++axis) {
    if (tensor.strides[axis] == 0 && tensor.shape[axis] > 1) return true;
  }
  return false;
}

}  // namespace

#define LASTBIT_DEFINE_CALL_OF(name, Args) \
  Call call_of(const Args& args) { return make_call(#name, args); }
LASTBIT_FOR_EACH_OPERATION(LASTBIT_DEFINE_CALL_OF)

std::string to_string(const Call& call) {
  std::string text = call.operation().name;
  for (const TensorField& field : call.operation().tensors) {
    const Tensor& tensor = call.tensor(field);
    if (!tensor.present()) continue;
    text.append(field.is_written() ? "\n  out " : "\n  in  ").append(field.name).append(": ");
    text.append(to_string(tensor)).append(" at 64n + ");
    text += std::to_string(reinterpret_cast<uintptr_t>(tensor.data) % 64);
    for (const TensorField& other : call.operation().tensors) {
      if (&other < &field && tensor.data != nullptr && call.tensor(other).data == tensor.data) {
        text.append(", on ").append(other.name);
      }
    }
  }
  for (const OptionField& field : call.operation().options) {
    text.append("\n  ").append(field.name).append(" = ").append(option_text(call, field));
  }
  return text;
}

Sample::Sample(const Call& original) : call(original) {
  Random random(0);
  move_all(Layout::same, random);
}

Sample::Sample(const Call& original, Layout layout, Random& random, bool in_place)
    : call(original) {
  move_all(layout, random);
  if (in_place) share_outputs(random);
}

const Tensor& Sample::output(const char* name) {
  const Tensor* tensor = call.output(name);
  if (tensor == nullptr) throw std::invalid_argument(std::string("no output is named ") + name);
  return *tensor;
}

void Sample::move_all(Layout layout, Random& random) {
  std::vector<const TensorField*> left;
  for (const TensorField& field : call.operation().tensors) {
    if (call.tensor(field).size() > 0) left.push_back(&field);
  }
  while (!left.empty()) {
    std::vector<const TensorField*> group{left.back()};
    left.pop_back();
    for (size_t i = 0; i < group.size(); ++i) {
      const Span span = span_of(call.tensor(*group[i]));
      std::erase_if(left, [&](const TensorField* other) {
        if (!meet(span, span_of(call.tensor(*other)))) return false;
        group.push_back(other);
        return true;
      });
    }
    // One odd tensor among regular ones is what a fast path is likeliest to overlook.
    move_together(group, random.chance(0.35) ? Layout::same : layout, random);
  }
}

void Sample::move_together(const std::vector<const TensorField*>& group, Layout layout,
                           Random& random) {
  const Tensor first = call.tensor(*group[0]);
  Span all = span_of(first);
  bool one_view = true;
  for (const TensorField* field : group) {
    one_view = one_view && is_one_view(first, call.tensor(*field));
    all.begin = std::min(all.begin, span_of(call.tensor(*field)).begin);
    all.end = std::max(all.end, span_of(call.tensor(*field)).end);
  }
  if (one_view) {
    const Array array = blank_like(first, layout, random);
    if (first.data != nullptr) copy_bits(first, array);
    for (const TensorField* field : group) call.tensor(*field) = array;
    blocks_.push_back({array.memory, group[0]->name, {}});
    return;
  }
  const auto lead = reinterpret_cast<uintptr_t>(all.begin) % sizeof(int64_t);
  const auto bytes = static_cast<size_t>(all.end - all.begin);
  const auto memory = std::make_shared<GuardedMemory>(lead + bytes);
  std::memcpy(memory->begin() + lead, all.begin, bytes);
  for (const TensorField* field : group) {
    void*& data = call.tensor(*field).data;
    data = memory->begin() + lead + (static_cast<std::byte*>(data) - all.begin);
  }
  blocks_.push_back({memory, group[0]->name, {}});
}

void Sample::share_outputs(Random& random) {
  const auto is_alone = [&](const Tensor& tensor) {
    return std::ranges::none_of(call.operation().tensors, [&](const TensorField& other) {
      return &call.tensor(other) != &tensor && meet(span_of(tensor), span_of(call.tensor(other)));
    });
  };
  for (const TensorField& field : call.operation().tensors) {
    const char* partner =
        field.in_place_of[field.in_place_of[1] != nullptr ? random.between(0, 1) : 0];
    const Tensor* input = partner != nullptr ? call.input(partner) : nullptr;
    Tensor& output = call.tensor(field);
    if (input != nullptr && same_type_and_shape(*input, output) && !is_broadcast(*input) &&
        is_alone(*input) && is_alone(output) && random.chance(0.8)) {
      output = *input;
    }
  }
}

void Sample::remember() {
  for (Block& block : blocks_) block.remembered.assign(block.memory->begin(), block.memory->end());
}

std::string Sample::difference(const Block& block, const std::vector<std::byte>& expected) {
  if (std::memcmp(expected.data(), block.memory->begin(), expected.size()) == 0) return {};
  const auto place = std::mismatch(expected.begin(), expected.end(), block.memory->begin()).first;
  return std::string("the memory in or around ") + block.name + " changed, at byte " +
         std::to_string(place - expected.begin()) + " of " + std::to_string(expected.size());
}

std::string Sample::stray_writes() const {
  std::string found;
  const bool has_pool =
      std::ranges::any_of(call.operation().tensors, [&](const TensorField& field) {
        return field.name == std::string_view("state_indices") && call.tensor(field).present();
      });
  for (const Block& block : blocks_) {
    std::vector<std::byte> expected = block.remembered;
    for (const TensorField& field : call.operation().tensors) {
      const Tensor& written = call.tensor(field);
      const bool is_pool = has_pool && field.name == std::string_view("initial_state");
      if (!(field.is_written() || is_pool) ||
          !meet(span_of(written), {block.memory->begin(), block.memory->end()})) {
        continue;
      }
      Tensor image = written;
      image.data =
          expected.data() + (static_cast<std::byte*>(written.data) - block.memory->begin());
      copy_bits(written, image);
    }
    if (found.empty()) found = difference(block, expected);
  }
  return found;
}

}  // namespace lastbit::test
