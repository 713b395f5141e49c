#include "cases/paths.hpp"
#include "cases/text.hpp"
#include "cli/case_source.hpp"

namespace lastbit::cases::cli {
namespace {

class Export final : public Command {
 public:
  Export()
      : Command("export", "Write a case in another format, with its outputs as they are",
                "lastbit export case.safetensors -o golden.h\n"
                "lastbit export case.safetensors -o tensors/") {}

  int run() override {
    const Case contents = source_.load(paths_);
    const std::string path = output_.value_or("");
    if (path.empty() || !file_name(path).empty()) {
      save_case(path, contents);
      return kSuccess;
    }
    make_folder(path);
    for (const auto& [name, array] : case_to_file(contents).tensors) {
      write_tensor_file(concat(path, name, ".npy"), {{{name, array}}, {}, {}});
    }
    return kSuccess;
  }

 private:
  const Texts& paths_ =
      flags.texts({"CASE", "", "A case file; with --op, files or folders of tensors"});
  const Text& output_ =
      flags.text({"-o,--output", "PATH",
                  "A .safetensors, .npz or .h file; or FOLDER/ for .npy files", "", true});
  CaseSource source_{flags};
};

}  // namespace

Command& export_command() { return the<Export>(); }

}  // namespace lastbit::cases::cli
