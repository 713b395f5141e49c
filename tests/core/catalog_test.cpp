#include <set>

#include "lastbit/names.hpp"
#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

std::string text(const Status& status) { return status.message(); }

Call fresh(const char* name) {
  const Operation* operation = find_operation(name);
  REQUIRE(operation != nullptr);
  return Call(*operation);
}

TEST_CASE("catalog: it lists every declared operation, and each has a sweep") {
  std::set<std::string> declared;
#define LASTBIT_ADD_NAME(name, Args) declared.insert(#name);
  LASTBIT_FOR_EACH_OPERATION(LASTBIT_ADD_NAME)
  for (const Operation* operation : operations()) {
    INFO(std::string(operation->name));
    CHECK(declared.erase(operation->name) == 1);
    CHECK(find_operation(operation->name) == operation);
    CHECK(find_generator(*operation) != nullptr);
  }
  CHECK(declared.empty());
  CHECK(find_operation("swi") == nullptr);
}

TEST_CASE("catalog: fields are found by name, start absent and name real partners") {
  for (const Operation* operation : operations()) {
    Call call(*operation);
    std::set<size_t> offsets;
    for (const TensorField& field : operation->tensors) {
      INFO(std::string(operation->name), ": ", std::string(field.name));
      CHECK(offsets.insert(field.offset).second);
      CHECK_FALSE(call.tensor(field).present());
      if (field.is_read()) CHECK(call.input(field.name) == &call.tensor(field));
      if (field.is_written()) CHECK(call.output(field.name) == &call.tensor(field));
      for (const char* partner : field.in_place_of) {
        if (partner != nullptr) CHECK(call.input(partner) != nullptr);
      }
    }
    for (const OptionField& field : operation->options) CHECK(offsets.insert(field.offset).second);
    CHECK(call.input("y") == nullptr);
    CHECK(call.output("x") == nullptr);
  }
}

TEST_CASE("catalog: options are set by name") {
  Call frames = fresh("silu_pad_frames");
  CHECK_OK(frames.set_number("front", 2));
  CHECK_OK(frames.set_choice("math", "Portable"));
  CHECK(frames.at<SiluPadFramesArgs>().front == 2);
  CHECK(frames.at<SiluPadFramesArgs>().math == Math::portable);
  Call delta = fresh("gated_delta_rule");
  CHECK_OK(delta.set_number("l2norm", 1));
  CHECK_OK(delta.set_number("scale", 0.25));
  CHECK(delta.at<GatedDeltaRuleArgs>().l2norm);
  CHECK(delta.at<GatedDeltaRuleArgs>().scale.value_or(0) == 0.25);
  Call conv = fresh("causal_conv1d");
  CHECK_OK(conv.set_number("state_len", 5));
  CHECK(conv.at<CausalConv1dArgs>().state_len.value_or(0) == 5);
}

TEST_CASE("catalog: a bad option is refused and changes nothing") {
  Call call = fresh("silu_pad_frames");
  const std::string before = to_string(call);
  CHECK(text(call.set_number("eps", 1)) ==
        "silu_pad_frames: got the option 'eps', expected one of batch, frames, padding, front, "
        "math, pad_mode");
  CHECK(text(call.set_choice("math", "exact"))
            .starts_with("silu_pad_frames: math: got 'exact', expected one of"));
  CHECK(text(call.set_number("math", 1)) == "silu_pad_frames: math: expected a name, got a number");
  CHECK(text(call.set_choice("front", "1")).ends_with("got text"));
  for (const double value : {1.5, 1e300, -1e19, __builtin_nan("")}) {
    CHECK(text(call.set_number("front", value))
              .starts_with("silu_pad_frames: front: expected an integer"));
  }
  CHECK(to_string(call) == before);
  CHECK(text(fresh("residual").set_number("eps", 1)).ends_with("expected none"));
  CHECK_FALSE(fresh("gated_delta_rule").set_number("l2norm", 2).ok());
}

template <class Enum>
void check_names(Enum last) {
  CHECK(names(last).size() == static_cast<size_t>(last) + 1);
  for (size_t index = 0; index < names(last).size(); ++index) {
    Enum parsed{};
    CHECK_OK(parse("value", name_of(static_cast<Enum>(index)), parsed));
    CHECK(static_cast<size_t>(parsed) == index);
  }
  CHECK(std::string(name_of(static_cast<Enum>(200))) == "unknown");
}

TEST_CASE("names: every enumerator has one, which parses back to it") {
  check_names(DType::e5m2);
  check_names(Device::cuda);
  check_names(Backend::cuda);
  check_names(Target::rvv);
  check_names(Math::portable);
  check_names(Function::log2_precise);
  check_names(Activation::silu);
  check_names(Order::bias_first);
  check_names(AngleMode::tanh_wrapped);
  check_names(ProductOrder::portable);
}

TEST_CASE("names: synonyms are accepted, and near misses are not") {
  for (const char* name : {"bfloat16", "bf16", "BF16", "torch.bfloat16"}) {
    DType dtype{};
    CHECK_OK(parse("dtype", name, dtype));
    CHECK(dtype == DType::bf16);
  }
  for (const char* name : {"silu", "SiLU", "swish"}) {
    Activation activation{};
    CHECK_OK(parse("activation", name, activation));
    CHECK(activation == Activation::silu);
  }
  for (const char* name : {"", "gelu", "sil", "silu ", "torch."}) {
    Activation activation = Activation::relu;
    CHECK(text(parse("activation", name, activation))
              .ends_with("expected one of identity, relu, silu"));
    CHECK(activation == Activation::relu);
  }
}

TEST_CASE("status: the message takes any number, drops what does not fit and holds no escapes") {
  CHECK(Status().ok());
  CHECK(text(Status()).empty());
  CHECK(text(Status(Code::unavailable) << INT64_MIN << " " << int64_t{0} << " " << INT64_MAX) ==
        "-9223372036854775808 0 9223372036854775807");
  CHECK(text(Status(Code::unavailable) << std::string(999, 'x') << int64_t{7}) ==
        std::string(Status::kCapacity - 1, 'x'));
  CHECK(text(Status(Code::unavailable) << "a\x1B[0m\n\xC3") == "a?[0m??");
}

}  // namespace
}  // namespace lastbit::test
