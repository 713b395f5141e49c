#pragma once

// The ways to run a call on this machine, all of which must give the same bits.

#include <string>
#include <vector>

#include "lastbit/catalog.hpp"

namespace lastbit::test {

struct Setting {
  std::string name;
  Context context;
  /// Passes exactly `scratch_size` bytes: misaligned and full of NaNs, or before a guard page.
  bool own_scratch = false;
  /// The caller and the host pool's threads flush subnormals and round in another direction.
  bool odd_float_mode = false;
};

/// The scalar reference on one thread.
const Setting& reference_setting();
/// The reference, then each SIMD target on one thread, then CUDA by offload if there is a device.
const std::vector<Setting>& backend_settings();
/// Those, and each CPU one with 2 and 5 threads on any size, streaming stores, a host's pool, the
/// caller's scratch, odd floating-point modes, and each of its extensions forced, or none.
const std::vector<Setting>& all_settings();

/// Also fails if the call wrote outside its scratch or did not restore the floating-point mode.
Status run(const Call& call, const Setting& setting);

}  // namespace lastbit::test
