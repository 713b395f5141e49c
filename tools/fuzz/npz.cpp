#include "cases/formats.hpp"
#include "fuzz/support.hpp"

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return lastbit::fuzz::exercise(lastbit::cases::parse_npz, data, size);
}
