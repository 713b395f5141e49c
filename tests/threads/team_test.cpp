#include "lastbit/team.hpp"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <stdexcept>

#include "core/calls.hpp"
#include "lastbit/lastbit.h"
#include "threads/waiting.hpp"

namespace lastbit::test {
namespace {

/// One thread that counts its visits, on which no member of a team but the leader ever serves.
void last_to_first(void* visits, int tasks, void (*task)(void*, int), void* state) {
  ++*static_cast<int*>(visits);
  while (tasks-- > 0) task(state, tasks);
}

/// Whether a call that is shared out has the right result.
bool adds_up(const Context& context) {
  const Array x = full(DType::f32, {64, 512}, 1);
  const Array y = blank(DType::f32, {64, 512});
  return elementwise({.x = x, .y = y}, context).ok() && bits_fault(y, x).empty();
}

TEST_CASE("team: every operation has the same bits, and a host's pool is entered once") {
  int visits = 0;
  for (Context context :
       {Context{}, Context{.threads = 9}, Context{.threads = 5, .parallel_for = thread_for_each},
        Context{.threads = 3, .parallel_for = last_to_first, .pool = &visits}}) {
    context.min_work_per_thread = 1;
    int bodies = 0;
    CHECK_OK(with_team(context, [&](const Context& team) {
      ++bodies;
      for_each_generated_call(2, [&](const Call& call, Source& source) {
        CHECK_OK(agreement_fault(call, source, {{"team", team}}));
      });
    }));
    CHECK(bodies == 1);
  }
  CHECK(visits == 1);
}

TEST_CASE("team: all members serve each call, also after a long pause") {
  const auto meet = [](const Context& team) {
    for (const int pause : {0, 0, 80}) {
      std::this_thread::sleep_for(std::chrono::milliseconds(pause));
      std::atomic<int> missing{team.threads};
      const auto attend = [](void* state, int /*index*/) {
        auto& count = *static_cast<std::atomic<int>*>(state);
        --count;
        CHECK(eventually([&] { return count == 0; }));
      };
      team.parallel_for(team.pool, team.threads, attend, &missing);
    }
    CHECK(team.min_work_per_thread < Context{}.min_work_per_thread);
  };
  CHECK_OK(with_team({.threads = 4, .parallel_for = thread_for_each}, meet));
  if (default_threads() > 1) CHECK_OK(with_team({}, meet));
}

TEST_CASE("team: errors, exceptions, inner teams and other callers leave it working") {
  const Context context{.threads = 2, .min_work_per_thread = 1};
  const auto caller = std::this_thread::get_id();
  const auto body = [&](const Context& team) {
    CHECK(std::this_thread::get_id() == caller);
    CHECK(!elementwise({}, team).ok());
    for (const Context& inner : {team, context}) {
      CHECK_OK(with_team(inner, [](const Context& given) { CHECK(adds_up(given)); }));
    }
    const std::jthread other([&] { CHECK(adds_up(team)); });
    CHECK(adds_up(team));
    throw std::range_error("from the body");
  };
  CHECK_THROWS_AS((void)with_team(context, body), std::range_error);
  CHECK_THROWS_AS((void)with_team(context, body), std::range_error);
  CHECK(std::string(with_team({.threads = -1}, body).message()) ==
        "with_team: threads: expected 0 to 4096, got -1");
}

TEST_CASE("team: a child that the body forks can go on calling") {
  CHECK_OK(with_team({.threads = 2, .min_work_per_thread = 1}, [](const Context& team) {
    CHECK(adds_up(team));
    const pid_t child = fork();
    if (child == 0) {
      alarm(120);
      _exit(adds_up(team) ? 0 : 1);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child);
    CHECK(status == 0);
    CHECK(adds_up(team));
  }));
}

TEST_CASE("team: from C") {
  lb_code inner = LB_UNAVAILABLE;
  const auto body = [](void* code, const lb_context* team) {
    CHECK(team->threads <= default_threads());
    *static_cast<lb_code*>(code) = lb_self_test(team, nullptr);
  };
  CHECK(lb_with_team(nullptr, body, &inner, nullptr) == LB_OK);
  CHECK(inner == LB_OK);
  lb_error error;
  CHECK(lb_with_team(nullptr, nullptr, nullptr, &error) == LB_INVALID_ARGUMENT);
  CHECK(std::string(error.message) == "with_team: body: expected a function, got a null pointer");
}

}  // namespace
}  // namespace lastbit::test
