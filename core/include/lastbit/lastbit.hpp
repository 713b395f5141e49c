#pragma once

// The whole C++ interface.

#include "lastbit/catalog.hpp"
#include "lastbit/convert.hpp"
#include "lastbit/names.hpp"
#include "lastbit/operations.hpp"
#include "lastbit/self_test.hpp"
#include "lastbit/team.hpp"
