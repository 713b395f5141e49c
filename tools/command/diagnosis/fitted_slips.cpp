// The slips whose details are read off the wrong output.

#include <algorithm>
#include <cmath>

#include "cases/blueprint.hpp"
#include "cases/text.hpp"
#include "diagnosis/slips.hpp"

namespace lastbit::cases {
namespace {

/// What the output's memory held before the kernel ran.
struct Filling {
  std::string words;
  std::function<uint64_t(int64_t position)> bits;
};

std::vector<Filling> fillings(const Reading& reading, int64_t wrong) {
  const Array& actual = reading.actual();
  std::vector<Filling> found = {{concat("still holds ", actual.value(wrong)),
                                 [bits = actual.bits(wrong)](int64_t) { return bits; }}};
  for (const auto& [name, input] : reading.contents.inputs) {
    if (input.dtype() != actual.dtype() || !same_shape(input.view, actual.view)) continue;
    if (input.bits(wrong) != actual.bits(wrong)) continue;
    found.push_back({"still holds the input " + name,
                     [array = input](int64_t position) { return array.bits(position); }});
  }
  return found;
}

/// "128 to 199", or "3, 7, 11, ..." if they are scattered.
std::string indices_text(const std::vector<bool>& chosen) {
  const auto first = std::ranges::find(chosen, true);
  const auto begin = first - chosen.begin();
  const auto count = std::count(first, chosen.end(), true);
  if (count == 1) return concat(begin);
  if (std::find(first, first + count, false) == first + count) {
    return concat(begin, " to ", begin + count - 1);
  }
  Texts parts;
  for (size_t i = 0; i < chosen.size() && parts.size() < 4; ++i) {
    if (chosen[i]) parts.push_back(concat(i));
  }
  return join(parts) + (count > 4 ? ", ..." : "");
}

bool is_far(const Array& actual, const Array& baseline, int64_t position) {
  const uint64_t given = actual.bits(position);
  const uint64_t right = baseline.bits(position);
  return std::max(given, right) - std::min(given, right) >= 2 &&
         actual.value(position) != baseline.value(position);
}

Slip unwritten(const Reading& reading, const std::string& part, const Filling& filling,
               const std::function<bool(int64_t position)>& is_inside, const Deadline& deadline) {
  const auto apply = [=](Reading& changed) {
    // A filling may be huge, and must not widen the tolerance of the rest.
    changed.largest = 0;
    for (int64_t i = 0, size = changed.baseline.size(); i < size; ++i) {
      if (i % (1 << 16) == 0) deadline.check();
      const double magnitude = std::abs(changed.baseline.value(i));
      if (std::isfinite(magnitude)) changed.largest = std::max(changed.largest, magnitude);
    }
    changed.finish = [=, dtype = changed.actual().dtype()](int64_t position, double value) {
      return is_inside(position) ? value_of(dtype, filling.bits(position)) : value;
    };
  };
  Slip slip(SlipKind::unwritten_output,
            concat(reading.output, " is never written", part, ": it ", filling.words),
            Scope::output, apply);
  slip.key = "unwritten";
  return slip;
}

}  // namespace

std::vector<Slip> unwritten_parts(const Reading& reading, const Errors& errors,
                                  const Deadline& deadline) {
  const Array& actual = reading.actual();
  const int64_t size = actual.size();
  const int64_t wrong = errors.farthest_at;
  // One value proves nothing, and neither does a value that is merely rounded otherwise.
  if (errors.differing < 2 || !is_far(actual, reading.baseline, wrong)) return {};

  const auto nouns = output_nouns(*reading.contents.operation, reading.output, actual.view.rank);
  std::vector<Slip> slips;
  for (const Filling& filling : fillings(reading, wrong)) {
    int64_t reads = 0;
    const auto is_filled = [&](int64_t position) {
      if (++reads % (1 << 16) == 0) deadline.check();
      return same_value(actual.dtype(), actual.bits(position), filling.bits(position));
    };
    // A filling that is also wrong outside a part was computed, as flushed values are.
    const auto add = [&](const std::string& part, const auto& is_inside) {
      for (int64_t i = 0; i < size; ++i) {
        if (is_filled(i) && !is_inside(i) && is_far(actual, reading.baseline, i)) return;
      }
      slips.push_back(unwritten(reading, part, filling, is_inside, deadline));
    };
    int64_t tail = size;
    while (tail > 0 && is_filled(tail - 1)) --tail;
    for (int axis = 0; axis < actual.view.rank && tail > 0; ++axis) {
      const int64_t length = actual.view.shape[axis];
      const int64_t inner = actual.view.strides[axis];
      const auto is_slab_filled = [&](int64_t index) {
        for (int64_t i = 0; i < size / length; ++i) {
          if (!is_filled((i / inner * length + index) * inner + i % inner)) return false;
        }
        return true;
      };
      if (!is_slab_filled(wrong / inner % length)) continue;
      std::vector<bool> slabs(static_cast<size_t>(length));
      for (int64_t i = 0; i < length; ++i) slabs[static_cast<size_t>(i)] = is_slab_filled(i);
      if (std::ranges::count(slabs, true) * (size / length) < 2) continue;
      const auto is_inside = [=](int64_t i) {
        return slabs[static_cast<size_t>(i / inner % length)];
      };
      const std::string part =
          concat(" at ", nouns[static_cast<size_t>(axis)], " ", indices_text(slabs));
      add(part, is_inside);
    }
    if (tail > std::min(wrong, size - 2)) continue;
    add(tail > 0 ? concat(" in its last ", size - tail, " values") : "",
        [=](int64_t i) { return i >= tail; });
  }
  return slips;
}

std::vector<Slip> constant_factor(const Reading& reading, const Errors& errors) {
  constexpr int64_t kSample = 4096;
  const Array& actual = reading.actual();
  if (errors.differing < 4) return {};
  double products = 0;
  double squares = 0;
  for (int64_t i = 0; i < actual.size(); i += (actual.size() / kSample) | 1) {
    const double right = reading.baseline.value(i);
    if (!std::isfinite(right * actual.value(i))) continue;
    products += right * actual.value(i);
    squares += right * right;
  }
  const double factor = products / squares;
  // Nearer to 1, it could be a bias of the rounding.
  if (!std::isnormal(factor) || std::abs(factor - 1) < reading.tolerance()) return {};
  return {{SlipKind::constant_factor,
           concat(reading.output, " is off by the constant factor ", factor), Scope::output,
           [=](Reading& changed) {
             changed.finish = [=](int64_t, double value) { return factor * value; };
           }}};
}

}  // namespace lastbit::cases
