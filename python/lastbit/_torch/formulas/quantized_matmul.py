"""Products with weights in the formats of GGUF files."""
