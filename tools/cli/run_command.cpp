#include "cases/compute.hpp"
#include "cases/text.hpp"
#include "cli/case_source.hpp"

namespace lastbit::cli {
namespace {

class Run final : public Command {
 public:
  Run() : Command("run", "Compute every output of a case and write the complete case") {
    flags.push_back({"CASE", "", "A case file; with --op, files or folders of tensors", &paths_});
    flags.push_back({"-o,--output", "FILE",
                     "A .safetensors, .npz or .h file; .npy for a sole output", &output_, true});
    examples =
        "Examples:\n"
        "lastbit run case.safetensors -o result.safetensors\n"
        "lastbit run --op swiglu --in x=x.npy --math cuda_precise -o y.npy";
  }

  int run() override {
    const Context context = context_flags_.context();
    const cases::Case given = source_.load(paths_);
    const cases::Case result = cases::within(source_.describe(paths_), [&] {
      return complete(given, context, source_.read_options().max_bytes);
    });
    const std::string path = output_.value_or("");
    if (cases::has_suffix(path, ".npy")) {
      cases::write_tensor_file(path, {result.outputs, {}, {}});
    } else {
      save_case(path, result);
    }
    return kSuccess;
  }

 private:
  Texts paths_;
  Text output_;
  ContextFlags context_flags_{flags};
  CaseSource source_{flags};
};

}  // namespace

Command& run_command() { return the<Run>(); }

}  // namespace lastbit::cli
