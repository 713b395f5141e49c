#pragma once

#include <string>

namespace lastbit::test {

/// The absolute path of a file in the repository, such as "tests/data/cases".
std::string source_path(const std::string& relative);

}  // namespace lastbit::test
