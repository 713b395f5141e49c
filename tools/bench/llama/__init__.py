"""llama.cpp with and without lastbit: the models, and the measurements."""
