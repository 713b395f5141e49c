// Instruction extensions: which are found, forcing them, and the kernel that has all variants.

#include <cstdlib>
#include <fstream>

#include "backends.hpp"
#include "lastbit/names.hpp"
#include "support/expect.hpp"
#include "support/random.hpp"

namespace lastbit::test {
namespace {

using detail::simd::target_of;

constexpr Extension kExtensions[] = {Extension::avx_vnni, Extension::avx512_vnni,
                                     Extension::dotprod, Extension::i8mm};

TEST_CASE("extensions: sweep of byte dot products against scalar code, in every variant") {
  constexpr int64_t kColumns = 96;
  Random source(1);
  for (int draw = 0; draw < 40; ++draw) {
    const int64_t terms = 4 * draw;
    // Every other draw has only extreme values, at which sums of two products overflow 16 bits.
    const auto byte = [&](int low, int high) {
      return draw % 2 == 0 ? source.between(low, high) : (source.chance(0.75) ? high : low);
    };
    std::vector<uint8_t> weights(static_cast<size_t>(terms * kColumns));
    std::vector<int8_t> factors(static_cast<size_t>(terms));
    std::vector<int32_t> expected(kColumns);
    for (uint8_t& weight : weights) weight = static_cast<uint8_t>(byte(0, 255));
    for (int8_t& factor : factors) factor = static_cast<int8_t>(byte(-128, 127) ^ -(draw / 2 % 2));
    for (size_t i = 0; i < weights.size(); ++i) {
      expected[i / 4 % kColumns] += weights[i] * factors[i / 4 / kColumns * 4 + i % 4];
    }
    for (const Setting& setting : all_settings()) {
      const Context& context = setting.context;
      if (context.backend != Backend::simd) continue;
      INFO(setting.name, ", ", terms, " terms");
      Extension wanted = context.extension;
      if (wanted == Extension::best) {
        wanted = Extension::none;
        for (const Extension each : kExtensions) {
          if (target_of(each) == context.target && is_available(each)) wanted = each;
        }
      }
      std::vector<int32_t> sums(kColumns, -1);
      const detail::simd::ByteDots args{weights.data(), factors.data(), sums.data(), terms,
                                        kColumns};
      CHECK(detail::simd::run(args, {context, context.target}) == wanted);
      CHECK(sums == expected);
    }
  }
}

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
