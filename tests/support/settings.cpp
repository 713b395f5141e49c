#include "support/settings.hpp"

#include <atomic>
#include <cstring>
#include <thread>

#include "lastbit/names.hpp"
#include "support/float_environment.hpp"
#include "support/memory.hpp"

namespace lastbit::test {
namespace {

struct HostPool {
  int rounding = FE_TONEAREST;
  bool flush = false;
  std::atomic<bool> mode_kept{true};
};

/// Runs the tasks last to first on two threads, so that each thread takes several.
void host_parallel_for(void* opaque, int tasks, void (*task)(void*, int), void* state) {
  auto& pool = *static_cast<HostPool*>(opaque);
  const auto work = [&](int first) {
    const FloatEnvironment environment(pool.rounding, pool.flush);
    for (int index = first; index >= 0; index -= 2) task(state, index);
    if (!environment.holds()) pool.mode_kept = false;
  };
  std::thread other(work, tasks - 2);
  work(tasks - 1);
  other.join();
}

Setting split(Setting setting, int threads, const char* remark = "") {
  setting.name += ", " + std::to_string(threads) + " threads" + remark;
  setting.context.threads = threads;
  setting.context.min_work_per_thread = 1;
  return setting;
}

void add_variants(const Setting& base, std::vector<Setting>& settings) {
  settings.push_back(split(base, 2, ", odd float mode"));
  settings.back().odd_float_mode = true;
  settings.push_back(split(base, 5, ", own scratch"));
  settings.back().own_scratch = true;
  settings.push_back(split(base, 3, " of a host pool, odd float mode, own scratch"));
  settings.back().context.parallel_for = host_parallel_for;
  settings.back().odd_float_mode = settings.back().own_scratch = true;
  if (base.context.backend != Backend::simd) return;
  for (const int threads : {1, 2}) {
    settings.push_back(split(base, threads, ", streaming stores"));
    settings.back().context.min_streaming_bytes = 0;
  }
  for (uint8_t index = 1; index < names(Extension{}).size(); ++index) {
    Setting forced = base;
    forced.context.extension = Extension{index};
    forced.name += std::string(", extension ") + name_of(forced.context.extension);
    // Only this target's extensions that the processor has are accepted.
    const Tensor empty = Tensor::contiguous(nullptr, DType::f32, {0});
    if (elementwise({.x = empty, .y = empty}, forced.context).ok()) settings.push_back(forced);
  }
}

/// Successive calls take turns in their rounding mode and in the place of their scratch.
unsigned next_turn() {
  static std::atomic<unsigned> turn{0};
  return (turn++ * 0x9E3779B1U) >> 16;
}

Status run_with_scratch(const Call& call, Context context) {
  Status status = call.scratch_size(context, context.scratch_bytes);
  if (!status.ok()) return status;
  const size_t bytes = context.scratch_bytes;
  const GuardedMemory memory(bytes + 1);
  const GuardedMemory untouched(bytes + 1);
  const size_t lead = next_turn() % 2 == 0 ? 1 : memory.size() - bytes;
  context.scratch = memory.begin() + lead;
  status = call.run(context);
  std::memcpy(context.scratch, untouched.begin() + lead, bytes);
  if (std::memcmp(memory.begin(), untouched.begin(), memory.size()) == 0) return status;
  return Status(Code::invalid_argument) << "the call wrote outside its scratch";
}

}  // namespace

const Setting& reference_setting() { return backend_settings().front(); }

const std::vector<Setting>& backend_settings() {
  static const std::vector<Setting> kSettings = [] {
    std::vector<Setting> settings{{"scalar", {.backend = Backend::scalar, .threads = 1}}};
    for (size_t index = 1; index < names(Target{}).size(); ++index) {
      const auto target = static_cast<Target>(index);
      if (!is_available(target)) continue;
      settings.push_back(
          {name_of(target), {.backend = Backend::simd, .target = target, .threads = 1}});
    }
    if (is_available(Backend::cuda)) settings.push_back({"cuda", {.backend = Backend::cuda}});
    return settings;
  }();
  return kSettings;
}

const std::vector<Setting>& all_settings() {
  static const std::vector<Setting> kSettings = [] {
    std::vector<Setting> settings = backend_settings();
    for (const Setting& base : backend_settings()) {
      if (base.context.backend != Backend::cuda) add_variants(base, settings);
    }
    return settings;
  }();
  return kSettings;
}

Status run(const Call& call, const Setting& setting) {
  constexpr int kRoundings[] = {FE_TONEAREST, FE_UPWARD, FE_DOWNWARD, FE_TOWARDZERO};
  HostPool pool;
  if (setting.odd_float_mode) {
    const unsigned mode = 1 + next_turn() % 7;
    pool.rounding = kRoundings[mode % 4];
    pool.flush = mode >= 4;
  }
  Context context = setting.context;
  if (context.parallel_for == host_parallel_for) context.pool = &pool;
  const FloatEnvironment environment(pool.rounding, pool.flush);
  const Status status = setting.own_scratch ? run_with_scratch(call, context) : call.run(context);
  if (environment.holds() && pool.mode_kept) return status;
  return Status(Code::invalid_argument) << "the call changed a thread's floating-point mode";
}

}  // namespace lastbit::test
