// Instruction extensions: which are found, and forcing them.

#include <cstdlib>
#include <fstream>

#include "backends.hpp"
#include "lastbit/names.hpp"
#include "support/expect.hpp"

namespace lastbit::test {
namespace {

using detail::simd::target_of;

constexpr Extension kExtensions[] = {Extension::avx_vnni, Extension::avx512_vnni,
                                     Extension::dotprod, Extension::i8mm};

TEST_CASE("extensions: the sweeps force each one that is here, and others are refused") {
  const Array x = full(DType::f32, {4}, 1);
  const auto message = [&](const Context& context) {
    return std::string(elementwise({.x = x, .y = x}, context).message());
  };
  const std::string lacking =
      "elementwise: extension: expected one that this build can run here, got ";
  CHECK(message({.extension = Extension{99}}) == lacking + "unknown");
  CHECK(message({.extension = Extension::none}).empty());
  for (const Extension extension : kExtensions) {
    const bool is_here = is_available(extension);
    CHECK(message({.extension = extension}) == (is_here ? "" : lacking + name_of(extension)));
    CHECK(is_here == std::ranges::any_of(all_settings(), [&](const Setting& setting) {
            return setting.context.extension == extension;
          }));
    for (const Setting& setting : backend_settings()) {
      const Target target = setting.context.target;
      if (!is_here || target == Target::best || target == target_of(extension)) continue;
      CHECK(message({.target = target, .extension = extension}).find("of the chosen target") !=
            std::string::npos);
    }
  }
}

TEST_CASE("extensions: those that the processor has are found") {
  std::string found;
  for (const Extension extension : kExtensions) {
    if (is_available(extension)) found += std::string(name_of(extension)) + " ";
  }
#if defined(__x86_64__) && defined(__linux__)
  std::ifstream file("/proc/cpuinfo");
  const std::string flags(std::istreambuf_iterator<char>(file), {});
  std::string expected;
  for (const Extension extension : {Extension::avx_vnni, Extension::avx512_vnni}) {
    const std::string name = name_of(extension);
    if (is_available(target_of(extension)) && flags.find(" " + name + " ") != std::string::npos)
      expected += name + " ";
  }
  // An older Linux does not name every flag.
  CHECK(found.find(expected) != std::string::npos);
#else
  const char* cpu = std::getenv("QEMU_CPU");  // NOLINT(concurrency-mt-unsafe)
  if (cpu == nullptr || !is_available(Target::neon)) return skip("the processor is not known");
  const std::string_view name = cpu;
  CHECK(found == (name.starts_with("max") ? "dotprod i8mm "
                  : name == "cortex-a76"  ? "dotprod "
                                          : ""));
#endif
}

}  // namespace
}  // namespace lastbit::test
