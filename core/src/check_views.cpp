// The checks that every operation shares: each view on its own, then views against each other.

#include "checker.hpp"
#include "lastbit/names.hpp"
#include "launch.hpp"

namespace lastbit::detail {
namespace {

/// Far beyond any memory, and small enough that sums of a few offsets cannot overflow.
constexpr int64_t kMaxSpan = int64_t{1} << 56;

/// Each stride covers the axes after it, as in any slice of a dense array.
bool is_nested(const Tensor& tensor) {
  int64_t covered = 1;
  for (int axis = tensor.rank - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] == 1) continue;
    if (tensor.strides[axis] < covered) return false;
    covered += tensor.strides[axis] * (tensor.shape[axis] - 1);
  }
  return true;
}

bool same_name(const char* first, const char* second) {
  while (*first != '\0' && *first == *second) ++first, ++second;
  return *first == *second;
}

}  // namespace

bool Checker::bad_sizes(const char* argument, const Tensor& tensor) {
  expected(argument) << "sizes that are not negative and do not overflow, got shape "
                     << tensor.dims() << " with strides " << Dims(tensor.strides, tensor.rank);
  return false;
}

bool Checker::view(const TensorField& field, Extent& extent) {
  const Tensor& given = tensor(field);
  if (given.rank < 0) return fail(field.name, "a valid view", "one made with a bad axis or range");
  if (given.rank > kMaxRank) return fail(field.name, "a rank of at most ", kMaxRank, given.rank);
  if (!field.dtypes.has(given.dtype)) return bad_dtype(field.name, field.dtypes, given.dtype);
  if (first_name_ == nullptr) {
    if (given.device > Device::cuda) return fail(field.name, "a cpu or cuda tensor", "another");
    first_name_ = field.name;
    device_ = given.device;
  } else if (given.device != device_) {
    expected(field.name) << "device " << name_of(device_) << " like " << first_name_ << ", got "
                         << name_of(given.device);
    return false;
  }

  int64_t count = 1;  // Of the axes that are not empty, which kernels may multiply too.
  int64_t below = 0;
  int64_t above = 0;
  bool empty = false;
  for (int axis = 0; axis < given.rank; ++axis) {
    const int64_t length = given.shape[axis];
    int64_t span = 0;
    empty = empty || length == 0;
    if (length == 0 || length == 1) continue;
    if (length < 0 || product_overflows(count, length, count) ||
        product_overflows(given.strides[axis], length - 1, span) || span > kMaxSpan ||
        span < -kMaxSpan) {
      return bad_sizes(field.name, given);
    }
    (span < 0 ? below : above) += span;
  }
  if (count > kMaxSpan || above - below > kMaxSpan) return bad_sizes(field.name, given);
  if (empty) return true;
  has_work_ = has_work_ || field.is_written();
  if (mode_ != Mode::run) return true;

  const int64_t element = size_of(given.dtype);
  const auto address = reinterpret_cast<uintptr_t>(given.data);
  if (address == 0) return fail(field.name, "data", "a null pointer");
  const auto excess = static_cast<int64_t>(address & static_cast<uintptr_t>(element - 1));
  if (excess != 0) {
    expected(field.name) << "data aligned to " << element << " bytes, got an excess of " << excess;
    return false;
  }
  if (__builtin_add_overflow(address, below * element, &extent.begin) ||
      __builtin_add_overflow(address, (above + 1) * element, &extent.end)) {
    return bad_sizes(field.name, given);
  }
  return true;
}

bool Checker::views_and_options() {
  Extent* extent = extents_;
  for (const TensorField& field : signature_.tensors) {
    Extent& current = *extent++;
    current = {};
    if (describing() && field.role == Role::output) continue;
    if (tensor(field).present()) {
      if (!view(field, current)) return false;
    } else if (field.presence == Presence::required) {
      return fail(field.name, "a tensor", "none");
    }
  }
  for (const OptionField& field : signature_.options) {
    const int count = kChoiceCounts[static_cast<int>(field.type)];
    const auto value = static_cast<int64_t>(args_[field.offset]);
    if (count > 0 && value >= count) return fail(field.name, "an enumerator below ", count, value);
  }
  return true;
}

bool Checker::report(Overlap found, const char* argument, const char* other) {
  if (found == Overlap::none) return true;
  expected(argument) << "no overlap with " << other << ", got "
                     << (found == Overlap::some ? "a view that overlaps it"
                                                : "strides too irregular to rule one out");
  return false;
}

bool Checker::apart(const TensorField& written, const TensorField& other) {
  const Tensor& first = tensor(written);
  const Tensor& second = tensor(other);
  if (&first == exempt_[0] && &second == exempt_[1]) return true;
  if (other.role == Role::input && same_view(first, second)) {
    for (const char* partner : written.in_place_of) {
      if (partner != nullptr && same_name(partner, other.name)) return true;
    }
  }
  return report(overlap(first, second), written.name, other.name);
}

bool Checker::no_overlaps() {
  const std::span<const TensorField> fields = signature_.tensors;
  for (size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].is_written() || extents_[i].end == 0) continue;
    const Tensor& written = tensor(fields[i]);
    if (!is_nested(written) && !report(self_overlap(written), fields[i].name, "itself")) {
      return false;
    }
    for (size_t j = 0; j < fields.size(); ++j) {
      if (!extents_[i].meets(extents_[j]) || (j >= i && fields[j].is_written())) continue;
      if (!apart(fields[i], fields[j])) return false;
    }
  }
  return true;
}

bool Checker::in_place_within(const Tensor& written, const Tensor& partner, const Tensor& rest) {
  exempt_[0] = &written;
  exempt_[1] = &partner;
  return mode_ != Mode::run || written.size() == 0 ||
         report(overlap(written, rest), name(written), name(partner));
}

}  // namespace lastbit::detail
