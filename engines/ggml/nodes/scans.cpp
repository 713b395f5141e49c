// Mamba's selective scan and the gated delta rule.
//
// Such a node holds its outputs, and after them *snapshots*: the states after the last token, after
// the one before, and so on, to which speculative decoding can return. llama.cpp gathers the states
// from its cache and copies the snapshots back, which moves more bytes in a step of decoding than
// the scan does. A fusion therefore advances the states where they lie.

#include <algorithm>
#include <functional>
#include <optional>
#include <ranges>
#include <utility>

#include "lastbit/gated_delta_rule.hpp"
#include "lastbit/selective_scan.hpp"
#include "nodes/copy.hpp"
#include "nodes/formulas.hpp"
#include "nodes/nodes.hpp"

namespace lastbit::ggml::nodes {
namespace {

/// The parts of a node of either kind. Its states are rows here: [sequences, elements].
struct Scan {
  const ggml_tensor& node;
  bool is_delta = node.op == GGML_OP_GATED_DELTA_NET;
  Tensor values = view(node.src[is_delta ? 2 : 1]);  // [sequences, tokens, heads, channels]
  int64_t sequences = values.shape[0];
  int64_t tokens = values.shape[1];
  int64_t keys = node.src[0]->ne[0];
  int64_t state_size = values.shape[2] * values.width() * keys;
  int64_t snapshot_count = std::min<int64_t>(tokens, parameter<int32_t>(node, 0));
  Tensor whole = reshaped(view(&node), {ggml_nelements(&node)});
  Tensor y = reshaped(whole.slice(0, 0, values.size()), values.dims());
  Tensor snapshots =
      reshaped(whole.slice(0, y.size(), y.size() + snapshot_count * sequences * state_size),
               {snapshot_count, sequences, state_size});
};

/// Tokens that lead from one state to another.
struct Leg {
  int64_t begin;
  int64_t end;
  Tensor from;
  Tensor to;

  Tensor tokens_of(const Tensor& tensor) const { return tensor.slice(1, begin, end); }
};

void selective_leg(const Scan& scan, const Leg& leg, Plan& plan) {
  const auto& sources = scan.node.src;
  // Mamba-1 has a head for each channel, but the library's vectors run along a head's channels.
  const bool by_channel = scan.values.width() == 1;
  const int64_t channels =
      by_channel ? scan.values.shape[2] / sources[4]->ne[1] : scan.values.width();
  const auto by_head = [&](const Tensor& heads, int axis) {
    return by_channel ? split(heads, axis, channels) : heads.unsqueeze(axis + 1);
  };
  const auto values = [&](const Tensor& all) {
    return leg.tokens_of(by_channel ? by_head(all.select(3, 0), 2) : all);
  };
  const auto state = [&](const Tensor& rows) {
    return split(split(rows, 1, scan.keys), 1, channels);
  };
  plan.call(selective_scan, {.x = values(scan.values),
                             .dt = leg.tokens_of(by_head(view(sources[2], 3), 2)),
                             .A = by_head(view(sources[3], 2), 0),
                             .B = leg.tokens_of(view(sources[4])),
                             .C = leg.tokens_of(view(sources[5])),
                             .initial_state = state(leg.from),
                             .y = values(scan.y),
                             .final_state = state(leg.to),
                             .softplus = true,
                             .math = Math::portable});
}

/// In ggml head h of the values takes head h % H of the keys, so each H of them make a call.
void delta_leg(const Scan& scan, const Leg& leg, Plan& plan) {
  const auto& sources = scan.node.src;
  const int64_t heads = sources[1]->ne[1];
  for (int64_t first = 0; first < scan.values.shape[2]; first += heads) {
    const auto part = [&](const Tensor& all) {
      return leg.tokens_of(all).slice(2, first, first + heads);
    };
    const auto state = [&](const Tensor& rows) {
      const Tensor all = split(split(rows, 1, scan.keys), 1, scan.values.width());
      return all.slice(1, first, first + heads).transpose(2, 3);
    };
    const Tensor decays = part(view(sources[3]));
    const bool by_key = decays.width() > 1;
    plan.call(gated_delta_rule, {.q = leg.tokens_of(view(sources[0])),
                                 .k = leg.tokens_of(view(sources[1])),
                                 .v = part(scan.values),
                                 .g = by_key ? Tensor{} : decays.select(3, 0),
                                 .beta = part(view(sources[4])).select(3, 0),
                                 .initial_state = state(leg.from),
                                 .y = part(scan.y),
                                 .final_state = state(leg.to),
                                 .math = Math::portable,
                                 .gk = by_key ? decays : Tensor{}});
  }
}

void advance(const Scan& scan, const Tensor& states, const Tensor& snapshots, Plan& plan) {
  Leg leg{0, 0, {}, states};
  for (int64_t age = scan.snapshot_count - 1; age >= 0; --age) {
    leg = {leg.end, scan.tokens - age, leg.to, snapshots.select(0, age)};
    (scan.is_delta ? delta_leg : selective_leg)(scan, leg, plan);
  }
}

Tensor rows_of(const ggml_tensor* states, const Scan& scan) {
  return reshaped(view(states), {ggml_nelements(states) / scan.state_size, scan.state_size});
}

/// llama.cpp also gathers the states of sequences outside the batch, even if there are none.
bool is_idle_gather(const ggml_tensor& node, const Graph& graph) {
  const auto users = graph.users(node);
  return node.op == GGML_OP_GET_ROWS && !users.empty() && std::ranges::all_of(users, ggml_is_empty);
}

/// The one node that reads `tensor`, and all of it, through any views.
const ggml_tensor* only_reader(const ggml_tensor& tensor, const Graph& graph) {
  for (const ggml_tensor* read = &tensor;;) {
    auto users = graph.users(*read) | std::views::filter(std::not_fn(ggml_is_empty));
    if (std::ranges::distance(users) != 1) return nullptr;
    read = users.front();
    if (computes(*read)) return read;
    if (!ggml_is_contiguous(read) || ggml_nbytes(read) != ggml_nbytes(&tensor)) return nullptr;
  }
}

/// The CPY that stores all snapshots, if nothing else reads them.
const ggml_tensor* store_of(const Scan& scan, const Graph& graph) {
  const size_t outputs = ggml_row_size(GGML_TYPE_F32, scan.y.size());
  const ggml_tensor* snapshots = nullptr;
  for (const ggml_tensor* const user : graph.users(scan.node)) {
    if (user->op != GGML_OP_VIEW) return nullptr;
    if (user->view_offs + ggml_nbytes(user) <= outputs) continue;
    if (std::exchange(snapshots, user) != nullptr) return nullptr;
  }
  if (snapshots == nullptr || snapshots->view_offs != outputs || !ggml_is_contiguous(snapshots) ||
      ggml_nelements(snapshots) != scan.snapshots.size()) {
    return nullptr;
  }
  const ggml_tensor* const store = graph.only_user(*snapshots);
  const bool stores = store != nullptr && store->op == GGML_OP_CPY && computes(*store) &&
                      store->type == GGML_TYPE_F32 && store->src[0] == snapshots;
  return stores ? store : nullptr;
}

/// A scan whose states come from a cache and return to it.
struct CachedScan {
  const ggml_tensor* reader;  // Which reads the cache: GET_ROWS, or the selective scan itself.
  const ggml_tensor* store;
  Tensor cells;  // Where the snapshots go.

  static std::optional<CachedScan> of(const Scan& scan, const Graph& graph);
};

std::optional<CachedScan> CachedScan::of(const Scan& scan, const Graph& graph) {
  const ggml_tensor* const reader = scan.is_delta ? &root_of(*scan.node.src[5]) : &scan.node;
  const ggml_tensor* const store = store_of(scan, graph);
  if (store == nullptr) return std::nullopt;
  if (scan.is_delta && (reader->op != GGML_OP_GET_ROWS || reader->ne[0] != scan.state_size ||
                        only_reader(*reader, graph) != &scan.node)) {
    return std::nullopt;
  }
  const ggml_tensor& cache = root_of(*store);
  if (&root_of(*reader->src[0]) != &cache || !ggml_is_contiguous(reader->src[0]))
    return std::nullopt;
  // The cache changes early, which no node in between may notice.
  const auto is_cache = [&](const ggml_tensor* used) {
    return used != nullptr && &root_of(*used) == &cache;
  };
  for (const ggml_tensor* node = graph.after(*reader); node != store; node = graph.after(*node)) {
    if (std::ranges::any_of(node->src, is_cache) && !is_idle_gather(*node, graph))
      return std::nullopt;
  }
  if (ggml_is_contiguous(store))
    return {{reader, store, reshaped(view(store), scan.snapshots.dims())}};
  if (store->ne[0] != scan.state_size || store->ne[1] != scan.sequences ||
      !ggml_is_contiguous_rows(store)) {
    return std::nullopt;
  }
  return {{reader, store, view(store, 3)}};
}

/// Brings the listed rows of `cache` to `states`, which is a part of it, by way of `spare`. They
/// are there already, unless a sequence has just begun, moved or gone back.
void settle(Plan& plan, const Tensor& cache, const Tensor& indices, const Tensor& spare,
            const Tensor& states) {
  plan.then([=](const Context& context) {
    for (int64_t row = 0; row < states.rows(); ++row) {
      const int64_t index = index_at(indices, 0, row);
      if (index >= 0 && index < cache.rows() && row_at(cache, index) == row_at(states, row))
        continue;
      gather(context, cache, indices, spare);
      return move(context, spare, states);
    }
  });
}

}  // namespace

void scan(const ggml_tensor& node, Plan& plan) {
  const Scan scan{node};
  if (scan.is_delta) return advance(scan, rows_of(node.src[5], scan), scan.snapshots, plan);
  const Tensor states = scan.snapshots.select(0, scan.snapshot_count - 1);
  gather(plan, rows_of(node.src[0], scan), view(node.src[6], 1), states);
  advance(scan, states, scan.snapshots, plan);
}

bool fuse_scan(const ggml_tensor& node, Graph& graph, Plan& plan) {
  if (is_idle_gather(node, graph)) return true;
  const bool gathers = node.op == GGML_OP_GET_ROWS;
  const ggml_tensor* const user = gathers ? only_reader(node, graph) : &node;
  if (user == nullptr || (user->op != GGML_OP_GATED_DELTA_NET && user->op != GGML_OP_SSM_SCAN)) {
    return false;
  }
  const Scan scan{*user};
  const std::optional<CachedScan> cached = CachedScan::of(scan, graph);
  if (!cached || (gathers && cached->reader != &node)) return false;
  const Tensor states = cached->cells.select(0, 0);
  if (cached->reader == &node) {
    settle(plan, rows_of(node.src[0], scan), view(node.src[gathers ? 1 : 6], 1),
           gathers ? view(&node, 2) : scan.snapshots.select(0, 0), states);
  }
  if (gathers) return true;
  advance(scan, states, cached->cells, plan);
  graph.skip(*cached->store);
  return true;
}

}  // namespace lastbit::ggml::nodes
