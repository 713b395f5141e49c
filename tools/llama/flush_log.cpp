// llama.cpp prints from a thread that it does not wait for, so a busy machine loses a benchmark's
// last lines.
#include <log.h>

namespace {

[[gnu::destructor]] void flush_log() { common_log_pause(common_log_main()); }

}  // namespace
