"""Everything that needs PyTorch. It is imported only once the program has imported that."""
