#pragma once

#include "lastbit/attention.hpp"
#include "launch.hpp"
#include "simd/target.hpp"

namespace lastbit::detail::simd::LASTBIT_TARGET {

Scratch scratch_in_gpu_order(const AttentionArgs& args);
void run_in_gpu_order(const AttentionArgs& args, const Launch& launch);

}  // namespace lastbit::detail::simd::LASTBIT_TARGET
