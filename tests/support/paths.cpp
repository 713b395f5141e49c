#include "support/paths.hpp"

namespace lastbit::test {

std::string source_path(const std::string& relative) { return LASTBIT_SOURCE_DIR "/" + relative; }

}  // namespace lastbit::test
