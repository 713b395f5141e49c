#include "attention.hpp"

#include "float_mode.hpp"
#include "lastbit/names.hpp"
#include "ops/attention/choice.hpp"

namespace lastbit::python {
namespace {

/// False for a dtype or a rank that attention does not have.
bool describe(const nb::tuple& description, Tensor& tensor) {
  constexpr int kRank = 4;
  if (description.size() == 0) return true;
  if (description.size() != kRank + 1) return false;
  tensor.rank = kRank;
  for (int axis = 0; axis < kRank; ++axis)
    tensor.shape[axis] = nb::cast<int64_t>(description[axis + 1]);
  return parse("dtype", nb::cast<const char*>(description[0]), tensor.dtype).ok();
}

}  // namespace

nb::tuple attention_plan(const char* order, const nb::tuple& q, const nb::tuple& k,
                         const nb::tuple& v, const nb::tuple& mask, bool causal) {
  const detail::FloatMode mode;
  AttentionArgs args{.causal = causal};
  check(parse("attention_plan: order", order, args.order));
  if (args.order == AttentionOrder::portable || !describe(q, args.q) || !describe(k, args.k) ||
      !describe(v, args.v) || !describe(mask, args.mask)) {
    return nb::make_tuple();
  }
  // As the Python function broadcasts.
  for (Tensor* cache : {&args.k, &args.v}) {
    if (cache->shape[0] == 1) cache->shape[0] = args.q.shape[0];
  }
  if (args.mask.shape[3] == 1) args.mask.shape[3] = args.k.shape[2];
  if (!describe_outputs(args).ok()) return nb::make_tuple();
  const detail::attend::Choice choice = detail::attend::choose(args);
  return nb::make_tuple(name_of(choice.kernel), choice.block, choice.splits, choice.lanes);
}

}  // namespace lastbit::python
