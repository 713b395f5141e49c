// The sweeps place tensors at random. Here every tensor of a call lies against a page that faults,
// first with its lowest byte and then with its highest, and inputs cannot be written.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <csignal>
#include <cstring>
#include <list>

#include "support/sweep.hpp"

namespace lastbit::test {
namespace {

enum class Edge : uint8_t { low, high };

/// A copy of a call, with pages of its own for each tensor. Those that cover the same bytes share.
class Fenced {
 public:
  Fenced(const Call& original, Edge edge) : call(original) {
    for (const TensorField& field : call.operation().tensors) {
      Tensor& tensor = call.tensor(field);
      const Span span = span_of(tensor);
      if (span.begin == span.end) continue;
      Block& block = block_for(span, edge);
      block.written = block.written || field.is_written();
      tensor.data = block.copy + (static_cast<std::byte*>(tensor.data) - span.begin);
    }
    protect_inputs(PROT_READ);
  }
  ~Fenced() { protect_inputs(PROT_READ | PROT_WRITE); }
  Fenced(const Fenced&) = delete;
  Fenced& operator=(const Fenced&) = delete;

  Call call;

 private:
  struct Block {
    Block(Span span, Edge edge)
        : original(span),
          memory(static_cast<size_t>(span.end - span.begin)),
          copy(edge == Edge::low ? memory.begin() : memory.end() - (span.end - span.begin)) {
      std::memcpy(copy, span.begin, static_cast<size_t>(span.end - span.begin));
    }
    Span original;
    GuardedMemory memory;
    std::byte* copy;
    bool written = false;
  };

  Block& block_for(Span span, Edge edge) {
    for (Block& block : blocks_) {
      if (block.original.begin == span.begin && block.original.end == span.end) return block;
    }
    return blocks_.emplace_back(span, edge);
  }

  void protect_inputs(int access) const {
    for (const Block& block : blocks_) {
      if (!block.written) CHECK(mprotect(block.memory.begin(), block.memory.size(), access) == 0);
    }
  }

  std::list<Block> blocks_;
};

/// The result is compared too, since a kernel that did nothing would touch no guard.
void check_fenced(const Call& call) {
  const Sample sample(call);
  const Sample expected = result_of(call);
  for (Setting setting : backend_settings()) {
    setting.own_scratch = setting.context.backend != Backend::cuda;
    for (const Edge edge : {Edge::low, Edge::high}) {
      for (const bool streaming : {false, true}) {
        if (streaming && setting.context.backend != Backend::simd) continue;
        setting.context.min_streaming_bytes = streaming ? 0 : Context().min_streaming_bytes;
        CAPTURE(setting.name);
        const Fenced fenced(sample.call, edge);
        CHECK_OK(run(fenced.call, setting));
        CHECK_OK(outputs_fault(fenced.call, expected.call));
      }
    }
  }
}

bool faults(const ResidualArgs& args) {
  constexpr int kFaulted = 42;
  const pid_t child = fork();
  if (child == 0) {
    for (const int number : {SIGSEGV, SIGBUS}) std::signal(number, [](int) { _exit(kFaulted); });
    _exit(residual(args, reference_setting().context).ok() ? 0 : 1);
  }
  int status = 0;
  return waitpid(child, &status, 0) == child && WIFEXITED(status) &&
         WEXITSTATUS(status) == kFaulted;
}

TEST_CASE("guard pages: no kernel touches memory outside its tensors, or writes an input") {
  for (const Operation* operation : operations()) {
    const Generator generate = find_generator(*operation);
    if (generate == nullptr) continue;  // The build leaves out that operation's tests.
    for (uint64_t seed = 1000; seed < 1060; ++seed) {
      INFO(std::string(operation->name), ", seed ", seed);
      Source source(seed, seed == 1000);
      check_fenced(generate(source));
    }
  }
}

TEST_CASE("guard pages: one element too far, or a write to an input, does fault") {
  const Array x = full(DType::f32, {5}, 1);
  const Array scale = full(DType::f32, {5}, 1);
  const Array y = blank(DType::f32, {5});
  for (const Edge edge : {Edge::low, Edge::high}) {
    const Fenced fenced(call_of(ResidualArgs{.branch = x, .scale = scale, .residual = x, .y = y}),
                        edge);
    const auto& args = fenced.call.at<ResidualArgs>();
    CHECK(!faults(args));
    for (Tensor ResidualArgs::*member : {&ResidualArgs::scale, &ResidualArgs::y}) {
      ResidualArgs shifted = args;
      void*& data = (shifted.*member).data;
      data = static_cast<float*>(data) + (edge == Edge::low ? -1 : 1);
      CHECK(faults(shifted));
    }
    ResidualArgs in_place = args;
    in_place.y = args.branch;
    CHECK(faults(in_place));
  }
}

}  // namespace
}  // namespace lastbit::test
