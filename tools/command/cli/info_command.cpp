#include "cases/formats.hpp"
#include "cases/json.hpp"
#include "cases/text.hpp"
#include "cli/command.hpp"
#include "lastbit/catalog.hpp"
#include "lastbit/names.hpp"

namespace lastbit::cli {
namespace {

using cases::available;
using cases::concat;
using cases::join;

constexpr const char* kFallback =
    "the scalar reference runs here, with the same bits: this build has no SIMD target that is "
    "exact on this processor (that takes a fused multiply-add and subnormals, which SSE and ARMv7 "
    "NEON lack)";

class Info final : public Command {
 public:
  Info() : Command("info", "Show what this build can run on this machine") {
    flags.push_back({"--json", "", "Print one JSON object instead of text", &json_});
  }

  int run() override {
    const Texts backends = available<Backend>();
    const Texts targets = available<Target>();
    Texts ops;
    for (const Operation* operation : operations()) ops.emplace_back(operation->name);
    Texts formats = {"safetensors", "npy"};
    if (cases::supports_npz()) formats.emplace_back("npz");

    if (json_) {
      cases::Json json;
      json.set("version", version()).set("backends", backends).set("targets", targets);
      json.set("ops", ops).set("formats", formats).set("threads", default_threads());
      json.set("best_target", targets.empty() ? cases::Json() : name_of(best_target()));
      json.set("fallback", targets.empty() ? kFallback : cases::Json());
      print(json.dump() + "\n");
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
  bool json_ = false;
};

}  // namespace

Command& info_command() { return the<Info>(); }

}  // namespace lastbit::cli
