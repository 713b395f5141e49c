#include "torch_threads.hpp"

#include "threads/forks.hpp"

namespace lastbit::python {

TorchThreads::TorchThreads(nb::handle addresses) {
  if (addresses.is_none()) return;
  const auto address = [&](size_t index) { return PyLong_AsVoidPtr(addresses[index].ptr()); };
  parallel_ = reinterpret_cast<decltype(parallel_)>(address(0));
  member_ = reinterpret_cast<decltype(member_)>(address(1));
  team_ = reinterpret_cast<decltype(team_)>(address(2));
}

void TorchThreads::lend(Context& context) const {
  if (parallel_ == nullptr || detail::threads::is_forked()) return;
  context.parallel_for = parallel_for;
  context.pool = const_cast<TorchThreads*>(this);
}

void TorchThreads::parallel_for(void* pool, int tasks, void (*task)(void* state, int index),
                                void* state) {
  const auto& runtime = *static_cast<const TorchThreads*>(pool);
  auto share = [&] {
    const int team = runtime.team_();
    for (int index = runtime.member_(); index < tasks; index += team) task(state, index);
  };
  // PyTorch's whole team, since libgomp would end the threads that a smaller one leaves out.
  runtime.parallel_([](void* body) { (*static_cast<decltype(share)*>(body))(); }, &share, 0, 0);
}

}  // namespace lastbit::python
