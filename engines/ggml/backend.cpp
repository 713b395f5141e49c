#include "backend.hpp"

#include <ggml-backend-impl.h>
#include <ggml-impl.h>

#include <algorithm>
#include <optional>

#include "device.hpp"
#include "joint_products.hpp"
#include "lastbit/team.hpp"
#include "planner.hpp"
#include "settings.hpp"
#include "survey.hpp"
#include "weights.hpp"

namespace lastbit::ggml {
namespace {

struct Runner {
  Context context = settings().context;
  ggml_abort_callback is_aborted = nullptr;
  void* abort_state = nullptr;
  /// Whether ggml's scheduler deals out the graphs, so that parts of them may run elsewhere.
  bool is_scheduled = false;

  Arena temporaries;
  Arena lasting;
  Plan plan;
  /// What the plan was made for. A graph's number is 0 if it has none.
  uint64_t graph_number = 0;
  uint64_t generation = 0;

  bool run(ggml_cgraph& graph, const Context& team) {
    const bool is_new = graph.uid == 0 || graph.uid != graph_number;
    if (is_new) {
      graph_number = 0;
      if (is_scheduled) {
        require_nothing_elsewhere(graph);
      } else {
        require_no_cache(graph);
        survey(graph, nullptr);
      }
      arrange_weights(graph, team);
    }
    const LayoutLock lock;
    if (is_new || generation != lock.generation()) {
      plan = Plan(temporaries, lasting);
      add_graph(graph, plan);
      graph_number = graph.uid;
      generation = lock.generation();
    }
    return plan.run(team, is_aborted, abort_state);
  }
};

Runner& runner_of(ggml_backend_t backend) { return *static_cast<Runner*>(backend->context); }

ggml_status compute(ggml_backend_t backend, ggml_cgraph* graph) try {
  Runner& runner = runner_of(backend);
  bool has_finished = false;
  require(with_team(runner.context,
                    [&](const Context& team) { has_finished = runner.run(*graph, team); }));
  return has_finished ? GGML_STATUS_SUCCESS : GGML_STATUS_ABORTED;
} catch (const std::bad_alloc&) {
  return GGML_STATUS_ALLOC_FAILED;
} catch (const std::exception& error) {
  report(std::string("refused ") + error.what());
  return GGML_STATUS_FAILED;
}

}  // namespace

ggml_backend_t new_backend() {
  static ggml_guid guid = "lastbit.backend";
  ggml_backend_i functions{};
  functions.get_name = [](ggml_backend_t) { return ggml_backend_dev_name(device()); };
  functions.free = [](ggml_backend_t backend) {
    delete &runner_of(backend);
    delete backend;
  };
  functions.graph_compute = compute;
  functions.graph_optimize = [](ggml_backend_t backend, ggml_cgraph* graph,
                                ggml_backend_graph_optimize_params* allocator) {
    runner_of(backend).is_scheduled = true;
    gather_joint_products({graph->nodes, static_cast<size_t>(graph->n_nodes)});
    survey(*graph, allocator);
  };
  return new ggml_backend{&guid, functions, device(), new Runner};
}

void set_threads(ggml_backend_t backend, int threads) {
  runner_of(backend).context.threads = std::max(threads, 0);
}

void set_abort(ggml_backend_t backend, ggml_abort_callback is_aborted, void* state) {
  runner_of(backend).is_aborted = is_aborted;
  runner_of(backend).abort_state = state;
}

}  // namespace lastbit::ggml
