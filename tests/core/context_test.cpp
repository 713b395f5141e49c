// How a call is run: the context's checks, scratch, threads, forks, traps and far-apart elements.

#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>

#include "core/calls.hpp"
#include "lastbit/names.hpp"
#include "support/float_environment.hpp"

namespace lastbit::test {
namespace {

TEST_CASE("context: bad settings are refused, and what is not here is unavailable") {
  const Array x = full(DType::f32, {4}, 1);
  const Array y = blank(DType::f32, {4});
  const auto refused = [&](const Context& context, Code code, const char* words) {
    const Status status = elementwise({.x = x, .y = y}, context);
    INFO(std::string(status.message()));
    CHECK(status.code() == code);
    CHECK(std::string(status.message()).find(words) != std::string::npos);
    CHECK_BITS(y, blank(DType::f32, {4}));
  };
  refused({.threads = -1}, Code::invalid_argument, "threads: expected 0 to 4096, got -1");
  refused({.threads = 4097}, Code::invalid_argument, "got 4097");
  refused({.min_work_per_thread = 0}, Code::invalid_argument, "min_work_per_thread");
  refused({.backend = static_cast<Backend>(9)}, Code::unavailable, "backend");
  refused({.target = static_cast<Target>(99)}, Code::unavailable, "target");
  for (const Target target :
       {Target::avx2, Target::avx512, Target::neon, Target::sve, Target::rvv}) {
    if (!is_available(target)) refused({.target = target}, Code::unavailable, name_of(target));
  }
  for (const Backend backend : {Backend::simd, Backend::cuda}) {
    if (!is_available(backend)) refused({.backend = backend}, Code::unavailable, name_of(backend));
  }
  CHECK(is_available(Backend::simd) == (best_target() != Target::best));
}

void count_tasks(void* pool, int tasks, void (*task)(void*, int), void* state) {
  *static_cast<int*>(pool) += tasks;
  for (int index = 0; index < tasks; ++index) task(state, index);
}

TEST_CASE("context: a small call wakes no thread, and a large one uses as many as allowed") {
  for (const Setting& setting : backend_settings()) {
    if (setting.context.backend == Backend::cuda) continue;
    for (const int64_t rows : {1, 2048}) {
      const Array x = full(DType::f32, {rows, 512}, 1);
      int tasks = 0;
      Context context = setting.context;
      context.threads = 3;
      context.parallel_for = count_tasks;
      context.pool = &tasks;
      CHECK_OK(elementwise({.x = x, .y = x}, context));
      CHECK(tasks == (rows == 1 ? 0 : 3));
    }
  }
}

TEST_CASE("context: sizing reads no data, and scratch that is one byte short is refused") {
  for_each_generated_call(6, [](const Call& call, Source& /*source*/) {
    const Sample sample(call);
    Call hollow = sample.call;
    for (const TensorField& field : call.operation().tensors) {
      // A guard page. Equal pointers stay equal, as the in-place forms need.
      hollow.tensor(field).data = guarded_span(hollow.tensor(field).data).end;
    }
    CHECK_OK(Call(hollow).describe_outputs());
    for (Setting setting : backend_settings()) {
      size_t bytes = 0;
      if (!CHECK_OK(hollow.scratch_size(setting.context, bytes)) || bytes == 0) continue;
      const GuardedMemory scratch(bytes);
      setting.context.scratch = scratch.begin();
      setting.context.scratch_bytes = bytes - 1;
      const std::string message = run(sample.call, setting).message();
      CHECK(message.find("scratch: expected at least " + std::to_string(bytes)) !=
            std::string::npos);
      CHECK_OK(outputs_fault(sample.call, Sample(call).call));
    }
  });
}

Setting threaded() { return {"5 threads", {.threads = 5, .min_work_per_thread = 1}}; }

/// Whether `work` returns true in a forked child. A hang ends at an alarm.
template <class Work>
bool passes_in_child(const Work& work) {
  const pid_t child = fork();
  if (child == 0) {
    alarm(120);
    _exit(work() ? 0 : 1);
  }
  int status = -1;
  return child > 0 && waitpid(child, &status, 0) == child && status == 0;
}

TEST_CASE("context: a forked child of a process that has used threads gets the same bits") {
  for_each_generated_call(1, [](const Call& call, Source& source) {
    CHECK_OK(agreement_fault(call, source, {threaded()}));
    CHECK(passes_in_child([&] { return agreement_fault(call, source, {threaded()}).empty(); }));
  });
}

#if defined(__x86_64__) && defined(__GLIBC__)
TEST_CASE("context: a caller's floating-point traps do not fire") {
  for_each_generated_call(10, [](const Call& call, Source& /*source*/) {
    const Sample expected = result_of(call);
    const Sample sample(call);
    const FloatEnvironment restore(FE_TONEAREST, false);
    std::feclearexcept(FE_ALL_EXCEPT);
    feenableexcept(FE_ALL_EXCEPT);
    const Status status = sample.call.run();
    fedisableexcept(FE_ALL_EXCEPT);
    CHECK_OK(status);
    CHECK_OK(outputs_fault(sample.call, expected.call));
  });
}
#endif

/// A pool that steals work: after each task it runs a whole other call on the same thread.
void run_other_call_between_tasks(void* pool, int tasks, void (*task)(void*, int), void* state) {
  for (int index = 0; index < tasks; ++index) {
    task(state, index);
    CHECK_OK(Sample(*static_cast<const Call*>(pool)).call.run());
  }
}

TEST_CASE("context: a host's pool may run another call while one waits") {
  for_each_generated_call(4, [](const Call& call, Source& source) {
    Call other = find_generator(call.operation())(source);
    Setting setting = threaded();
    setting.context.parallel_for = run_other_call_between_tasks;
    setting.context.pool = &other;
    CHECK_OK(agreement_fault(call, source, {setting}));
  });
}

#if UINTPTR_MAX > UINT32_MAX
/// A copy whose elements along one axis are over 2^31 apart, in memory that is mapped on demand.
std::shared_ptr<void> spread(Tensor& tensor, int axis, bool reversed) {
  const int64_t stride = (int64_t{1} << 31) + 64;
  const auto bytes = static_cast<size_t>(stride * tensor.shape[axis] * size_of(tensor.dtype));
  void* memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  REQUIRE(memory != MAP_FAILED);
#ifdef MADV_NOHUGEPAGE
  madvise(memory, bytes, MADV_NOHUGEPAGE);
#endif
  Tensor far = Tensor::contiguous(memory, tensor.dtype, tensor.dims());
  far.strides[axis] = stride;
  if (reversed) {
    far.data = far.select(axis, far.shape[axis] - 1).data;
    far.strides[axis] = -stride;
  }
  copy_bits(tensor, far);
  tensor = far;
  return {memory, [bytes](void* mapping) { munmap(mapping, bytes); }};
}

TEST_CASE("context: strides beyond 2^31 elements do not wrap") {
  for_each_generated_call(12, [](const Call& call, Source& source) {
    const Sample expected = result_of(call);
    for (const Setting& setting : backend_settings()) {
      if (setting.context.backend == Backend::cuda) continue;
      Sample sample(call);
      std::vector<std::shared_ptr<void>> mappings;
      for (const TensorField& field : call.operation().tensors) {
        Tensor& tensor = sample.call.tensor(field);
        if (tensor.rank < 1 || !is_alone(field, expected.call)) continue;
        const auto axis = static_cast<int>(source.between(0, tensor.rank - 1));
        if (tensor.shape[axis] <= 40) mappings.push_back(spread(tensor, axis, source.chance(0.2)));
      }
      INFO(setting.name, ": ", to_string(sample.call));
      CHECK_OK(run(sample.call, setting));
      CHECK_OK(outputs_fault(sample.call, expected.call));
    }
  });
}
#endif

}  // namespace
}  // namespace lastbit::test
