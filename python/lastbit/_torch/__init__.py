"""Everything that needs PyTorch. It is imported only once the program has imported that."""

import torch  # noqa: F401  First, since its import in turn imports this package's operators.
