#include <algorithm>
#include <set>
#include <utility>

#include "cases/blueprint.hpp"
#include "cases/text.hpp"
#include "diagnosis/rearranged.hpp"
#include "diagnosis/slips.hpp"

namespace lastbit::cases {
namespace {

using Slips = std::vector<Slip>;
using Move = std::function<Array(const Array&)>;

/// Tensors that a kernel indexes with the same code, and so gets wrong together.
struct Group {
  Texts inputs;
  std::string output;  // Empty if it is not among them.
  Tensor view;         // Of the widest.
  Texts nouns;
  bool holds_gate_and_value = false;

  /// "x is read and y is written".
  std::string subject() const {
    std::string read = join(inputs, " and ") + (inputs.size() > 1 ? " are read" : " is read");
    if (output.empty()) return read;
    return concat(inputs.empty() ? "" : read + " and ", output, " is written");
  }
  std::string noun(int axis) const {
    const std::string& name = nouns[static_cast<size_t>(axis)];
    return name.starts_with("axis ") ? concat("number ", axis) : name;
  }

  Slip slip(SlipKind kind, const std::string& how, const Move& move, bool has_gaps = false) const {
    const auto apply = [move, has_gaps, names = inputs,
                        moves_output = !output.empty()](Reading& reading) {
      for (const std::string& name : names) {
        reading.contents.inputs[name] = move(reading.contents.inputs[name]);
      }
      reading.has_gaps |= has_gaps;
      if (!moves_output) return;
      reading.contents.outputs[reading.output] = move(reading.actual());
      reading.baseline = move(reading.baseline);
    };
    return {kind, concat(subject(), " ", how), inputs.empty() ? Scope::output : Scope::values,
            apply};
  }
};

std::vector<Group> single_tensors(const Reading& reading) {
  const Operation& operation = *reading.contents.operation;
  const Tensor& output = reading.actual().view;
  std::vector<Group> groups = {
      {{}, reading.output, output, output_nouns(operation, reading.output, output.rank)}};
  for (const InputPlan& plan : blueprint_of(operation).inputs) {
    const auto found = reading.contents.inputs.find(plan.name);
    if (found == reading.contents.inputs.end() || found->second.size() < 2) continue;
    const Tensor& view = found->second.view;
    groups.push_back({{plan.name},
                      "",
                      view,
                      nouns_of(plan.nouns, view.rank),
                      plan.fill == Fill::gate_and_value});
  }
  return groups;
}

/// The inputs that are alike, without the output and with it.
template <class Alike>
std::vector<Group> families(const std::vector<Group>& singles, const Alike& alike) {
  std::vector<Group> groups;
  std::set<std::string> taken;
  const Group& output = singles[0];
  for (const Group& first : singles) {
    if (first.inputs.empty() || taken.contains(first.inputs[0])) continue;
    Group family{{}, "", first.view, first.nouns};
    bool fits_output = false;
    for (const Group& other : singles) {
      if (other.inputs.empty() || !alike(first, other)) continue;
      family.inputs.push_back(other.inputs[0]);
      taken.insert(other.inputs[0]);
      fits_output |= same_shape(other.view, output.view);
    }
    if (family.inputs.size() > 1) groups.push_back(family);
    family.output = output.output;
    if (fits_output) groups.push_back(family);
  }
  return groups;
}

void add_flips(const Group& group, Slips& slips) {
  for (int axis = 0; axis < group.view.rank; ++axis) {
    const int64_t length = group.view.shape[axis];
    if (length < 2) continue;
    slips.push_back(group.slip(
        SlipKind::flipped_axis, concat("with the ", group.noun(axis), " axis flipped"),
        [=](const Array& array) {
          return reindexed(array, axis, length, [=](int64_t i) { return length - 1 - i; });
        }));
  }
}

void add_swapped_halves(const Group& group, Slips& slips) {
  const int64_t width = group.view.width();
  if (group.view.rank == 0 || width % 2 != 0 || (width < 4 && !group.holds_gate_and_value)) return;
  const bool gated = group.holds_gate_and_value;
  slips.push_back(
      group.slip(gated ? SlipKind::swapped_inputs : SlipKind::swapped_halves,
                 gated ? "with gate and value swapped" : "with the halves of each row swapped",
                 [=](const Array& array) {
                   return reindexed(array, array.view.rank - 1, width,
                                    [=](int64_t i) { return (i + width / 2) % width; });
                 }));
}

void add_transpositions(const Group& group, Slips& slips) {
  for (int first = 0; first < group.view.rank; ++first) {
    for (int second = first + 1; second < group.view.rank; ++second) {
      const int64_t* const shape = group.view.shape;
      if (shape[first] < 2 || shape[second] < 2) continue;
      const std::string how =
          concat("with the ", group.noun(first), " and ", group.noun(second), " axes transposed");
      for (const bool inverse : {false, true}) {
        if (inverse && shape[first] == shape[second]) continue;
        slips.push_back(group.slip(SlipKind::transposed_axes, how, [=](const Array& array) {
          return transposed_in_memory(array, first, second, inverse);
        }));
      }
    }
  }
}

/// Of the first `span` indices of an axis, which counts from the last.
void add_interleavings(const Group& group, int back, int64_t span, Slips& slips) {
  const int axis = group.view.rank - back;
  if (axis < 0 || span < 4 || span % 2 != 0 || span > group.view.shape[axis]) return;
  const int64_t half = span / 2;
  for (const bool takes_pairs : {true, false}) {
    const auto from = [=](int64_t i) {
      if (i >= span) return i;
      return takes_pairs ? i % half * 2 + i / half : i % 2 * half + i / 2;
    };
    const std::string how =
        concat("with the ", group.noun(axis), " axis ",
               takes_pairs ? "interleaved: neighbouring pairs in place of two halves"
                           : "de-interleaved: two halves in place of neighbouring pairs",
               span < group.view.shape[axis] ? concat(", in its first ", span) : "");
    slips.push_back(group.slip(SlipKind::interleaved_axis, how, [=](const Array& array) {
      const int own = array.view.rank - back;
      const int64_t length = array.view.shape[own];
      return length < span ? array : reindexed(array, own, length, from);
    }));
  }
}

void add_shifts(const Group& group, Slips& slips) {
  constexpr std::pair<Edge, const char*> kEdges[] = {{Edge::zero, ", with zeros at the edge"},
                                                     {Edge::wrapped, ", wrapping around"},
                                                     {Edge::repeated, ", with the edge repeated"},
                                                     {Edge::adjacent, ", past the edge in memory"},
                                                     {Edge::unknown, ""}};
  for (int axis = 0; axis < group.view.rank; ++axis) {
    for (const int64_t step : {1, -1}) {
      const std::string how = concat("shifted by one along the ", group.noun(axis),
                                     " axis: at index ", step > 0 ? "+ 1" : "- 1");
      for (const auto& [edge, words] : kEdges) {
        // What a shifted store leaves at the edge is nothing that the kernel computed.
        const bool is_possible =
            group.output.empty() || edge == Edge::wrapped || edge == Edge::unknown;
        if (group.view.shape[axis] < 2 || !is_possible) continue;
        const Move move = [axis, step, kind = edge](const Array& array) {
          return shifted(array, axis, step, kind);
        };
        slips.push_back(
            group.slip(SlipKind::shifted_axis, how + words, move, edge >= Edge::adjacent));
        slips.back().key = concat(group.subject(), " ", how);
      }
    }
  }
}

}  // namespace

std::vector<Slip> layout_slips(const Reading& reading) {
  const std::vector<Group> singles = single_tensors(reading);
  std::vector<Group> groups = singles;
  const auto by_shape = [](const Group& a, const Group& b) { return same_shape(a.view, b.view); };
  for (const Group& family : families(singles, by_shape)) groups.push_back(family);
  Slips slips;
  for (const Group& group : groups) add_swapped_halves(group, slips);
  for (const Group& group : groups) add_transpositions(group, slips);
  for (const Group& group : groups) add_flips(group, slips);
  for (const Group& group : groups) {
    for (int back = 2; back <= group.view.rank; ++back) {
      add_interleavings(group, back, group.view.shape[group.view.rank - back], slips);
    }
  }

  // A rotation may turn only as many channels as its tables have, or twice as many.
  std::set<int64_t> spans;
  for (const Group& group : singles) spans.insert({group.view.width(), 2 * group.view.width()});
  std::vector<Group> by_rows = groups;
  const auto by_noun = [](const Group& a, const Group& b) {
    return a.nouns.back() == b.nouns.back();
  };
  for (const Group& family : families(singles, by_noun)) {
    const auto is_same = [&](const Group& other) { return other.subject() == family.subject(); };
    if (std::ranges::none_of(groups, is_same)) by_rows.push_back(family);
  }
  for (const Group& group : by_rows) {
    for (const int64_t span : spans) add_interleavings(group, 1, span, slips);
  }

  for (const Group& group : groups) {
    if (group.inputs.empty() || group.output.empty()) add_shifts(group, slips);
  }
  return slips;
}

}  // namespace lastbit::cases
