"""The NumPy workload: whole-array expressions, whose every operator makes a temporary array."""

import sys

# The linters run without NumPy.
import numpy as np  # type: ignore[import-not-found, unused-ignore]


def react(side: int, steps: int) -> float:
    """Integrates the Gray-Scott equations on a periodic square, and returns the amount of product."""
    food, product = np.ones((side, side)), np.full((side, side), 0.01)
    product[: side // 4, : side // 4] = 0.25
    for _ in range(steps):
        food_flow, product_flow = (
            np.roll(each, 1, 0) + np.roll(each, -1, 0) + np.roll(each, 1, 1) + np.roll(each, -1, 1) - 4 * each
            for each in (food, product)
        )
        reaction = food * product * product
        food = food + 0.16 * food_flow - reaction + 0.035 * (1 - food)
        product = product + 0.08 * product_flow + reaction - 0.095 * product
    return float(product.sum())


def main() -> None:
    scale = float(sys.argv[1]) if len(sys.argv) > 1 else 1.0
    # Arrays of 32 KiB, 312 KiB and 7.6 MiB.
    for side, steps in ((64, 500), (200, 150), (1000, 5)):
        print(f"{react(side, round(steps * scale)):.6e}")


if __name__ == "__main__":
    main()
