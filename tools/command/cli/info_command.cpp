#include "cases/formats.hpp"
#include "cases/json.hpp"
#include "cases/spelling.hpp"
#include "cli/command.hpp"

namespace lastbit::cases::cli {
namespace {

constexpr const char* kFallback =
    "the scalar reference runs here, with the same bits: this build has no SIMD target that is "
    "exact on this processor (that takes a fused multiply-add and subnormals, which SSE and ARMv7 "
    "NEON lack)";

class Info final : public Command {
 public:
  Info() : Command("info", "Show what this build can run on this machine") {}

  int run() override {
    const Texts backends = available<Backend>();
    const Texts targets = available<Target>();
    const Texts ops = operation_names();
    Texts formats = {"safetensors", "npy"};
    if (supports_npz()) formats.emplace_back("npz");

    if (json_) {
      const Json json = {{"version", version()},
                         {"backends", backends},
                         {"targets", targets},
                         {"ops", ops},
                         {"formats", formats},
                         {"threads", default_threads()},
                         {"best_target", or_null(!targets.empty(), name_of(best_target()))},
                         {"fallback", or_null(targets.empty(), kFallback)}};
      print(one_line(json) + "\n");
      return kSuccess;
    }
    const std::string target_line =
        targets.empty() ? concat("none; ", kFallback)
                        : concat(join(targets), " (best: ", name_of(best_target()), ")");
    print(concat("lastbit ", version(), "\nbackends    ", join(backends), "\ntargets     ",
                 target_line, "\nthreads     ", default_threads(), "\nformats     ", join(formats),
                 "\noperations  ", join(ops, "\n            "), "\n"));
    return kSuccess;
  }

 private:
  const bool& json_ = flags.toggle({"--json", "", "Print one JSON object instead of text"});
};

}  // namespace

Command& info_command() { return the<Info>(); }

}  // namespace lastbit::cases::cli
