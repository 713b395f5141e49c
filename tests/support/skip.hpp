#pragma once

#include <string_view>

namespace lastbit::test {

/// Says why the running case cannot check what it is for; it should return then. A case that makes
/// no assertion and does not call this fails the run.
void skip(std::string_view reason);

}  // namespace lastbit::test
