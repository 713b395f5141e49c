#pragma once

// Graphs that write a cache's stamped values, but have no attention to stamp them.

#include "plan.hpp"

namespace lastbit::ggml {

/// Whether a node writes to the tensor that has its cache's stamps.
bool writes_stamped_values(const ggml_tensor& node);

/// A SET_ROWS whose tokens are stamped by their `positions`. Draft models such as DFlash fill their
/// cache so, from the hidden states of the model that they draft for.
void store_and_stamp(const ggml_tensor& store, const ggml_tensor& positions, Plan& plan);

/// The CPY that ends a shift of positions. A latent cache's keys begin with its values, which no
/// shift should change, but quantising them again would.
void copy_around_stamps(const ggml_tensor& node, Plan& plan);

}  // namespace lastbit::ggml
