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
    flags.push_back({"--only", "NAME",
                     "Write this output alone, in the layout that you name; to .bin as bare bytes",
                     &only_});
    examples =
        "Examples:\n"
        "lastbit run case.safetensors -o result.safetensors\n"
        "lastbit run --op swiglu --in x=x.npy --math cuda_precise -o y.npy\n"
        "lastbit run conv.safetensors --only y --transpose y -o y.npy";
  }

  int run() override {
    const Context context = context_flags_.context();
    const cases::Case given = source_.load(paths_);
    const cases::Case result = cases::within(source_.describe(paths_), [&] {
      require_valid({given.operation, given.params, given.inputs});
      return complete(given, context, source_.read_options().max_bytes);
    });
    const std::string path = output_.value_or("");
    if (!source_.forms().has_dtype()) note_widening(given);
    if (only_) {
      write_alone(path, result, cases::within("--only", [&] {
                    return cases::require_output(*result.operation, *only_);
                  }));
    } else if (cases::has_suffix(path, ".npy")) {
      if (result.outputs.size() != 1) {
        cases::fail(path, ": a .npy file holds one tensor, got ", result.outputs.size(),
                    "; choose one with --only, or use .npz");
      }
      const auto& [name, array] = *result.outputs.begin();
      // A layout describes the file that was read, if one was.
      const bool was_read = given.outputs.contains(name);
      cases::write_tensor_file(
          path, {{{name, was_read ? array : source_.forms().restore(result, name)}}, {}, {}});
    } else {
      save_case(path, result);
    }
    return kSuccess;
  }

 private:
  void write_alone(const std::string& path, const cases::Case& result,
                   const std::string& name) const {
    if (!result.outputs.contains(name)) {
      Texts known;
      for (const auto& output : result.outputs) known.push_back(output.first);
      cases::fail("--only: expected one of this case's outputs, ", cases::join(known), ", got ",
                  name);
    }
    if (cases::has_suffix(path, ".h"))
      cases::fail(path, ": a header holds a whole case; expected no --only");
    const cases::Array array = source_.forms().restore(result, name);
    if (!cases::has_suffix(path, ".bin") && !cases::has_suffix(path, ".raw")) {
      return cases::write_tensor_file(path, {{{name, array}}, {}, {}});
    }
    cases::OutputFile file(path);
    file.write(array.bytes.view);
    file.commit();
  }

  Texts paths_;
  Text output_;
  Text only_;
  ContextFlags context_flags_{flags};
  CaseSource source_{flags};
};

}  // namespace

Command& run_command() { return the<Run>(); }

}  // namespace lastbit::cli
