"""Fits the polynomial of exp_portable and prints the coefficients in core/src/math/portable.hpp.

exp(r) = 1 + r + c2 r^2 + ... + c6 r^6 on |r| <= ln(2)/2, with the least maximum relative error.
Each coefficient is rounded to float32 in turn and the rest are fitted again to absorb the loss.
"""

import numpy as np
from numpy.typing import NDArray

DEGREE = 6
# A little wider than ln(2)/2, because the reduction's quotient is itself rounded.
HALF_WIDTH = 0.3466


def minimax(basis: NDArray[np.float64], target: NDArray[np.float64]) -> NDArray[np.float64]:
    """Lawson's iteration: least squares, reweighted towards the largest errors."""
    weights = np.ones_like(target)
    for _ in range(400):
        root = np.sqrt(weights)
        solution = np.linalg.lstsq(basis * root[:, None], target * root, rcond=None)[0]
        weights *= np.abs(basis @ solution - target)
        weights /= weights.sum()
    return np.asarray(solution, dtype=np.float64)


def main() -> None:
    r = HALF_WIDTH * np.cos(np.linspace(0, np.pi, 2000))
    remainder = (np.expm1(r) - r) / np.exp(r)
    for power in range(2, DEGREE + 1):
        basis = np.stack([r**p / np.exp(r) for p in range(power, DEGREE + 1)], axis=1)
        coefficient = np.float32(minimax(basis, remainder)[0])
        remainder = remainder - float(coefficient) * basis[:, 0]
        print(f"c{power} = 0x{int(coefficient.view(np.uint32)):08X}")
    print(f"relative error of the polynomial: {np.abs(remainder).max():.2e}")


if __name__ == "__main__":
    main()
