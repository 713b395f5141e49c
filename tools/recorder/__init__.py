"""Records what stock PyTorch computes on a GPU, and compares `as_gpu` with such recordings."""
