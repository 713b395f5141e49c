// Each kind of bad view, in each argument of every operation.

#include <algorithm>
#include <functional>

#include "core/calls.hpp"
#include "lastbit/names.hpp"

namespace lastbit::test {
namespace {

/// `damage` returns whether it applies to the tensor.
using Damage = std::function<bool(Tensor&, const TensorField&, const Call&)>;

void check_damage(const char* words, const Damage& damage, Code code = Code::invalid_argument) {
  int applied = 0;
  for_each_generated_call(8, [&](const Call& original, Source& /*source*/) {
    const Sample sample(original);
    for (const TensorField& field : original.operation().tensors) {
      Call call = sample.call;
      if (!call.tensor(field).present() || !damage(call.tensor(field), field, sample.call))
        continue;
      ++applied;
      INFO("damaged: ", std::string(field.name));
      CHECK_OK(refusal_fault(call, {call.operation().name, field.name, words}, code));
    }
  });
  CHECK(applied > 0);
}

TEST_CASE("bad views: null, misaligned and missing") {
  check_damage("expected data, got a null pointer", [](Tensor& tensor, auto&...) {
    tensor.data = nullptr;
    return true;
  });
  check_damage("expected data aligned to", [](Tensor& tensor, auto&...) {
    tensor.data = static_cast<std::byte*>(tensor.data) + size_of(tensor.dtype) / 2;
    return size_of(tensor.dtype) > 1;
  });
  check_damage("expected a tensor, got none", [](Tensor& tensor, const TensorField& field, auto&) {
    tensor = {};
    return field.presence == Presence::required;
  });
}

TEST_CASE("bad views: each dtype that the description does not list, and unknown ones") {
  for (const DType dtype : kAllDTypes) {
    const Damage unlisted = [&](Tensor& tensor, const TensorField& field, auto&) {
      tensor.dtype = dtype;
      return !field.dtypes.has(dtype);
    };
    check_damage((std::string(", got ") + name_of(dtype)).c_str(), unlisted, Code::invalid_dtype);
  }
  for (const int number : {kAllDTypes.size(), DTypeSet::kCapacity, 255}) {
    const Damage unknown = [&](Tensor& tensor, auto&...) {
      tensor.dtype = static_cast<DType>(number);
      return true;
    };
    check_damage("got unknown", unknown, Code::invalid_dtype);
  }
}

TEST_CASE("bad views: the dtype of an absent tensor is ignored") {
  for_each_generated_call(25, [](const Call& original, Source& /*source*/) {
    Call call = original;
    for (const TensorField& field : call.operation().tensors) {
      if (!call.tensor(field).present()) call.tensor(field).dtype = static_cast<DType>(255);
    }
    const Sample expected = result_of(original);
    for (const Setting& setting : backend_settings()) {
      CHECK_OK(outputs_fault(result_of(call, setting).call, expected.call));
    }
  });
}

TEST_CASE("bad views: sizes that are negative or overflow") {
  const auto check_sizes = [](const Dims& shape, const Dims& strides) {
    check_damage("sizes that are not negative and do not overflow", [&](Tensor& tensor, auto&...) {
      tensor = Tensor::strided(tensor.data, tensor.dtype, shape, strides);
      return true;
    });
  };
  check_sizes({-1}, {1});
  check_sizes({0, INT64_MIN}, {1, 1});
  check_sizes({int64_t{1} << 32, int64_t{1} << 32}, {0, 0});
  check_sizes({0, int64_t{1} << 40, int64_t{1} << 40}, {1, 1, 1});
  check_sizes({3}, {INT64_MAX});
  check_sizes({2}, {INT64_MIN});
  check_sizes({2}, {int64_t{1} << 62});
  check_sizes({2}, {-(int64_t{1} << 55)});  // It would begin below address 0.
}

TEST_CASE("bad views: one tensor on another device") {
  check_damage("cuda", [](Tensor& tensor, const TensorField&, const Call& call) {
    tensor.device = Device::cuda;
    return std::ranges::count_if(call.operation().tensors, [&](const TensorField& field) {
             return call.tensor(field).present();
           }) > 1;
  });
}

TEST_CASE("bad views: an output that overlaps itself") {
  check_damage("no overlap with itself",
               [](Tensor& tensor, const TensorField& field, const Call& call) {
                 tensor.strides[std::max(0, tensor.rank - 1)] = 0;
                 return field.is_written() && tensor.width() > 1 && is_alone(field, call);
               });
}

TEST_CASE("bad views: an output whose first element is another tensor's last") {
  for_each_generated_call(8, [](const Call& original, Source& /*source*/) {
    const Sample sample(original);
    for (const TensorField& written : original.operation().tensors) {
      for (const TensorField& other : original.operation().tensors) {
        Call call = sample.call;
        Tensor& output = call.tensor(written);
        const Tensor& target = call.tensor(other);
        if (!written.is_written() || &written == &other || !output.present() || target.size() < 3 ||
            !is_alone(written, call) || !target.is_contiguous()) {
          continue;
        }
        std::byte* last = span_of(target).end - 1;
        output.data = last - reinterpret_cast<uintptr_t>(last) % size_of(output.dtype);
        INFO(std::string(written.name), " on ", std::string(other.name));
        CHECK_OK(refusal_fault(call, {"expected no overlap with", written.name}));
      }
    }
  });
}

TEST_CASE("bad views: an unknown enumerator") {
  for_each_generated_call(1, [](const Call& original, Source& /*source*/) {
    for (const OptionField& field : original.operation().options) {
      if (choices(field.type).empty()) continue;
      Sample sample(original);
      sample.call.at<uint8_t>(field.offset) = static_cast<uint8_t>(choices(field.type).size());
      CHECK_OK(refusal_fault(sample.call, {field.name, "expected an enumerator below"}));
    }
  });
}

/// A smaller view of the same memory: shorter, flatter or narrower.
Tensor shrunk(const Tensor& tensor, Random& random) {
  Tensor view = tensor;
  if (tensor.rank == 0) return tensor.unsqueeze(0);
  const auto axis = static_cast<int>(random.between(0, tensor.rank - 1));
  if (random.chance(0.6))
    return tensor.slice(axis, 0, random.pick<int64_t>({0, tensor.shape[axis] - 1}));
  if (random.chance(0.5))
    return random.chance(0.5) ? tensor.select(axis, 0) : tensor.unsqueeze(axis);
  if (kUsualFloats.has(view.dtype))
    view.dtype = view.dtype == DType::f16 ? DType::bf16 : DType::f16;
  return random.chance(0.5) ? view : Tensor{};
}

TEST_CASE("bad views: with any one tensor altered, a call is refused or is still safe") {
  for_each_generated_call(25, [](const Call& original, Source& source) {
    for (const TensorField& field : original.operation().tensors) {
      if (!original.tensor(field).present()) continue;
      Call call = original;
      call.tensor(field) = shrunk(call.tensor(field), source);
      Sample sample(call);
      const Status status = run(sample.call, reference_setting());
      INFO("altered: ", std::string(field.name), " to ", to_string(call.tensor(field)));
      if (status.ok()) {
        CHECK_OK(agreement_fault(call, source, backend_settings()));
      } else {
        CHECK_OK(refusal_fault(sample.call, {call.operation().name, ": expected ", ", got "},
                               status.code()));
      }
    }
  });
}

}  // namespace
}  // namespace lastbit::test
