#include "cases/compute.hpp"
#include "cases/text.hpp"
#include "cli/case_source.hpp"

namespace lastbit::cases::cli {
namespace {

class Run final : public Command {
 public:
  Run()
      : Command("run", "Compute every output of a case and write the complete case",
                "lastbit run case.safetensors -o result.safetensors\n"
                "lastbit run --op swiglu --in x=x.npy --math cuda_precise -o y.npy\n"
                "lastbit run conv.safetensors --only y --transpose y -o y.npy") {}

  int run() override {
    const Context context = context_flags_.context();
    const Case given = source_.load(paths_);
    const Case result = within(source_.describe(paths_), [&] {
      require_valid({given.operation, given.params, given.inputs});
      return complete(with_output_dtype(given), context, source_.read_options().max_bytes);
    });
    const std::string path = output_.value_or("");
    if (!source_.forms().has_dtype()) note_widening(given);
    if (only_) {
      write_alone(path, result,
                  within("--only", [&] { return require_output(*result.operation, *only_); }));
    } else if (has_suffix(path, ".npy")) {
      if (result.outputs.size() != 1) {
        fail(path, ": a .npy file holds one tensor, got ", result.outputs.size(),
             "; choose one with --only, or use .npz");
      }
      const auto& [name, array] = *result.outputs.begin();
      // A layout describes the file that was read, if one was.
      const bool was_read = given.outputs.contains(name);
      write_tensor_file(
          path, {{{name, was_read ? array : source_.forms().restore(result, name)}}, {}, {}});
    } else {
      save_case(path, result);
    }
    return kSuccess;
  }

 private:
  /// An output that a case holds chooses its dtype, and needs no values for that.
  Case with_output_dtype(Case contents) const {
    if (!output_dtype_) return contents;
    const DType dtype = parse_float_dtype("--output-dtype", *output_dtype_, kAnyFloats);
    within("--output-dtype", [&] {
      const Dims shape = described_output(contents, require_output(*contents.operation, "y"))
                             .value_or(Tensor{})
                             .dims();
      contents.outputs = {{"y", {Tensor::contiguous(nullptr, dtype, shape), {}}}};
      validate(contents);
    });
    return contents;
  }

  void write_alone(const std::string& path, const Case& result, const std::string& name) const {
    if (!result.outputs.contains(name)) {
      fail("--only: expected one of this case's outputs, ", join(keys_of(result.outputs)), ", got ",
           name);
    }
    if (has_suffix(path, ".h")) fail(path, ": a header holds a whole case; expected no --only");
    const Array array = source_.forms().restore(result, name);
    if (!has_suffix(path, ".bin") && !has_suffix(path, ".raw")) {
      return write_tensor_file(path, {{{name, array}}, {}, {}});
    }
    write_file(path, array.bytes.view);
  }

  const Texts& paths_ =
      flags.texts({"CASE", "", "A case file; with --op, files or folders of tensors"});
  const Text& output_ = flags.text(
      {"-o,--output", "FILE", "A .safetensors, .npz or .h file; .npy for a sole output", "", true});
  const Text& only_ =
      flags.text({"--only", "NAME",
                  "Write this output alone, in the layout that you name; to .bin as bare bytes"});
  const Text& output_dtype_ =
      flags.text({"--output-dtype", "NAME", "Of y, if the operation offers a choice"});
  ContextFlags context_flags_{flags};
  CaseSource source_{flags};
};

}  // namespace

Command& run_command() { return the<Run>(); }

}  // namespace lastbit::cases::cli
