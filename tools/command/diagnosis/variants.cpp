#include "diagnosis/variants.hpp"

#include <iterator>

#include "diagnosis/report.hpp"

namespace lastbit::cases {
namespace {

struct Row {
  Fault fault;
  std::string_view family;
  const char* name;
  const char* description;
};

constexpr Row kRows[] = {
#define VARIANT(name, family, description) {Fault::name, #family, #name, description},
#include "diagnosis/variant_list.inc"
#undef VARIANT
};
static_assert(std::size(kRows) <= 8 * sizeof(Faults));

}  // namespace

Faults rivals_of(Fault fault) {
  const std::string_view family = kRows[static_cast<size_t>(fault)].family;
  Faults rivals = bit_of(fault);
  for (const Row& row : kRows) {
    if (family != "none" && row.family == family) rivals |= bit_of(row.fault);
  }
  return rivals;
}

std::vector<Variant> known_variants() {
  std::vector<Variant> variants;
  for (const Row& row : kRows) variants.push_back({row.name, row.description});
  return variants;
}

}  // namespace lastbit::cases
