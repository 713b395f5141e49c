// Linked into each of llama.cpp's programs, so that `--device lastbit` needs no environment
// variable. llama.cpp prefers any loaded device to its CPU backend, so a run that does not ask
// stays stock.
#include <ggml-backend.h>

#include <algorithm>
#include <cstdlib>
#include <string_view>

namespace {

bool asks_for_lastbit(std::string_view flag, std::string_view devices) {
  const std::string_view flags[] = {"--device", "-dev", "--backend", "-b"};
  return flag == "--list-devices" ||
         (std::ranges::count(flags, flag) > 0 && devices.find("lastbit") != devices.npos);
}

// glibc and macOS give a constructor the arguments of main.
[[gnu::constructor]] void load_backends(int argc, char** argv) {
  if (std::getenv("GGML_BACKEND_PATH")) {  // Some programs would ignore it without a word.
    ggml_backend_load_all();
    return;
  }
  const char* devices = std::getenv("LLAMA_ARG_DEVICE");
  bool wanted = devices && asks_for_lastbit("--device", devices);
  for (int i = 1; i < argc; ++i)
    wanted |= asks_for_lastbit(argv[i], i + 1 < argc ? argv[i + 1] : "");
  if (wanted) ggml_backend_load("libggml-lastbit.so");  // From the folder of libggml.
}

}  // namespace
