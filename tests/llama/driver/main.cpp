// Loads a model with llama.h, and answers each line of its input with one line. The schedules that
// it runs are in tests/llama/schedules.py. LLAMA_DIGESTS_MMAP maps the file, and
// LLAMA_DIGESTS_ON_HOST is a pattern of weights to keep in ggml's own memory.
#include <llama-cpp.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <iostream>
#include <map>
#include <span>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

namespace {

void require(bool condition, const std::string& fault) {
  if (!condition) throw std::runtime_error(fault);
}

template <class T>
T next(std::istream& words) {
  T value{};
  require(static_cast<bool>(words >> value), "expected another argument");
  return value;
}

// A hash of every bit. The first logit follows, to tell a rounding from a gross error.
std::string digest(std::span<const float> logits) {
  std::uint64_t hash = 0;
  for (const float logit : logits) {
    if (std::isnan(logit)) return "nan";
    hash = std::rotl((hash ^ std::bit_cast<std::uint32_t>(logit)) * 0x9e3779b97f4a7c15, 29);
  }
  std::ostringstream text;
  text << std::hex << hash << '~' << logits[0];
  return text.str();
}

class Driver {
 public:
  Driver(const char* path, ggml_backend_dev_t device) {
    ggml_backend_dev_t devices[] = {device, nullptr};
    llama_model_params params = llama_model_default_params();
    params.devices = devices;
    if (std::getenv("LLAMA_DIGESTS_MMAP")) params.load_mode = LLAMA_LOAD_MODE_MMAP;
    const llama_model_tensor_buft_override on_host[] = {
        {std::getenv("LLAMA_DIGESTS_ON_HOST"), ggml_backend_cpu_buffer_type()}, {}};
    params.tensor_buft_overrides = on_host;
    model_.reset(llama_model_load_from_file(path, params));
    require(model_ != nullptr, "the model did not load");
  }

  std::string answer(const std::string& command, std::istream& words) {
    if (command == "model") {
      return std::to_string(vocabulary()) + ' ' + std::to_string(llama_model_n_swa(model_.get()));
    }
    if (command == "context") return open(words);
    require(context_ != nullptr, "expected a context");
    if (command == "decode") return decode(words);
    if (command.starts_with("save") || command.starts_with("load")) {
      require(move_state(command, words) > 0, command + " failed");
      return "";
    }
    return edit_memory(command, words) ? "yes" : "no";
  }

 private:
  std::size_t vocabulary() const {
    return llama_vocab_n_tokens(llama_model_get_vocab(model_.get()));
  }

  // Takes pairs of a name and a number. Says whether the context remembers tokens.
  std::string open(std::istream& words) {
    std::map<std::string, int> given;
    for (std::string name; words >> name;) given[name] = next<int>(words);
    llama_context_params params = llama_context_default_params();
    params.n_ctx = given.at("cells");
    params.n_batch = params.n_ctx;
    params.n_ubatch = given.at("ubatch");
    params.n_seq_max = given.at("slots");
    params.n_rs_seq = given.at("snapshots");
    params.n_threads = params.n_threads_batch = given.at("threads");
    params.kv_unified = given.at("unified") != 0;
    params.swa_full = given.at("ring") == 0;
    params.flash_attn_type = static_cast<llama_flash_attn_type>(given.at("flash"));
    params.type_k = params.type_v = static_cast<ggml_type>(given.at("cache"));
    context_.reset();
    context_.reset(llama_init_from_model(model_.get(), params));
    require(context_ != nullptr, "no context");
    return llama_get_memory(context_.get()) ? "yes" : "no";
  }

  // Takes a slot, a position, a token and whether its logits are wanted, for each token of a batch.
  std::string decode(std::istream& words) {
    const llama_batch_ext_ptr batch(llama_batch_ext_init(context_.get()));
    std::vector<int> outputs;
    for (llama_seq_id slot = 0; words >> slot;) {
      const auto position = next<llama_pos>(words);
      const int index = llama_batch_ext_add_token(batch.get(), slot, next<llama_token>(words));
      require(index >= 0, "the batch did not take a token");
      const llama_pos axes[] = {position, position, position, 0};
      llama_batch_ext_set_pos(batch.get(), index, axes);
      if (next<bool>(words)) {
        llama_batch_ext_set_output_logits(batch.get(), index, true);
        outputs.push_back(index);
      }
    }
    const int status = llama_process(context_.get(), LLAMA_PROCESS_TYPE_DECODE, batch.get());
    require(status == 0, "decoding returned " + std::to_string(status));
    std::string digests;
    for (const int index : outputs) {
      digests += digest({llama_get_logits_ith(context_.get(), index), vocabulary()}) + ' ';
    }
    return digests;
  }

  bool edit_memory(const std::string& command, std::istream& words) {
    llama_memory_t memory = llama_get_memory(context_.get());
    const auto slot = next<llama_seq_id>(words);
    if (command == "remove") return llama_memory_seq_rm(memory, slot, next<llama_pos>(words), -1);
    if (command == "copy") {
      llama_memory_seq_cp(memory, slot, next<llama_seq_id>(words), -1, -1);
      return true;
    }
    require(command == "shift", "unknown command " + command);
    const auto first = next<llama_pos>(words), end = next<llama_pos>(words);
    if (!llama_memory_can_shift(memory) || !llama_memory_seq_rm(memory, slot, first, end)) {
      return false;
    }
    llama_memory_seq_add(memory, slot, end, -1, first - end);
    return true;
  }

  // Returns the bytes moved.
  std::size_t move_state(const std::string& command, std::istream& words) {
    llama_context* context = context_.get();
    if (command == "save-all") {
      state_.resize(llama_state_get_size(context));
      return llama_state_get_data(context, state_.data(), state_.size());
    }
    if (command == "load-all") return llama_state_set_data(context, state_.data(), state_.size());
    const auto slot = next<llama_seq_id>(words);
    if (command.ends_with("-file")) {
      const auto path = next<std::string>(words);
      llama_token token = 0;
      std::size_t count = 0;
      return command == "save-file"
                 ? llama_state_seq_save_file(context, path.c_str(), slot, &token, 1)
                 : llama_state_seq_load_file(context, path.c_str(), slot, &token, 1, &count);
    }
    const auto flags = next<llama_state_seq_flags>(words);
    if (command == "load") {
      return llama_state_seq_set_data_ext(context, state_.data(), state_.size(), slot, flags);
    }
    state_.resize(llama_state_seq_get_size_ext(context, slot, flags));
    return llama_state_seq_get_data_ext(context, state_.data(), state_.size(), slot, flags);
  }

  llama_model_ptr model_;
  llama_context_ptr context_;
  std::vector<std::uint8_t> state_;
};

void log_faults(ggml_log_level level, const char* text, void*) {
  if (level == GGML_LOG_LEVEL_WARN || level == GGML_LOG_LEVEL_ERROR) std::cerr << text;
}

}  // namespace

int main(int argc, char** argv) try {
  const bool has_device = argc == 4 && std::string(argv[1]) == "--device";
  require(has_device || argc == 2, "usage: llama-digests [--device NAME] MODEL");
  llama_log_set(log_faults, nullptr);
  llama_backend_init();
  ggml_backend_dev_t device = has_device ? ggml_backend_dev_by_name(argv[2]) : nullptr;
  require(device || !has_device, "no such device");
  Driver driver(argv[argc - 1], device);
  for (std::string line; std::getline(std::cin, line);) {
    std::istringstream words(line);
    std::cout << driver.answer(next<std::string>(words), words) << '\n' << std::flush;
  }
} catch (const std::exception& error) {
  std::cerr << "llama-digests: " << error.what() << '\n';
  return 1;
}
