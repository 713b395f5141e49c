#include "cases/paths.hpp"
#include "cases/text.hpp"
#include "cli/case_source.hpp"

namespace lastbit::cli {
namespace {

class Export final : public Command {
 public:
  Export() : Command("export", "Write a case in another format, with its outputs as they are") {
    flags.push_back({"CASE", "", "A case file; with --op, files or folders of tensors", &paths_});
    flags.push_back({"-o,--output", "PATH",
                     "A .safetensors, .npz or .h file; or FOLDER/ for .npy files", &output_, true});
    examples =
        "Examples:\n"
        "lastbit export case.safetensors -o golden.h\n"
        "lastbit export case.safetensors -o tensors/";
  }

  int run() override {
    const cases::Case contents = source_.load(paths_);
    const std::string path = output_.value_or("");
    if (path.empty() || !cases::file_name(path).empty()) {
      save_case(path, contents);
      return kSuccess;
    }
    cases::make_folder(path);
    for (const auto& [name, array] : case_to_file(contents).tensors) {
      cases::write_tensor_file(cases::concat(path, name, ".npy"), {{{name, array}}, {}, {}});
    }
    return kSuccess;
  }

 private:
  Texts paths_;
  Text output_;
  CaseSource source_{flags};
};

}  // namespace

Command& export_command() { return the<Export>(); }

}  // namespace lastbit::cli
