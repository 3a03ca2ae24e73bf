"""Whether the demo's mark is gone.

Run `python benchmarks/generated/counterfactual.py RUN`, after `sepclr demo`.

New patients are drawn twice, with and without their marks. A mark is gone if, on its own pixels,
the counterfactual is within a quarter of the mark's strength of the picture that never had it.
"""

import sys
from pathlib import Path

import torch

from unbraid import sepclr
from unbraid.sepclr.experiments._demo import planted_cohort


def main(run: Path) -> None:
    """Train the decoder if need be, and print the three measures."""
    model = sepclr.load(run)
    sepclr.counterfactual(model, run / "data.npz", count=1)
    cohort, plain = (planted_cohort(1000, 2000, marked) for marked in (True, False))
    found = sepclr.counterfactual(model, cohort)
    clean = torch.from_numpy(plain["images"][plain["labels"] == 1]).permute(0, 3, 1, 2) / 255
    mark = found.original - clean
    inside = mark.mean(1, keepdim=True) > 0.05

    def size(values: torch.Tensor, where: torch.Tensor) -> torch.Tensor:
        return ((values * where).square().sum((1, 2, 3)) / (3 * where.sum((1, 2, 3)))).sqrt()

    left = size(found.removed - clean, inside) / size(mark, inside)
    given = size(found.swapped - clean - mark.roll(-1, 0), inside.roll(-1, 0))
    print(f"gone: {(left < 0.25).float().mean():.3f}; median left: {left.median():.3f}")
    print(f"swapped in: {(given / size(mark, inside).roll(-1) < 0.25).float().mean():.3f}")
    print(f"change elsewhere: {size(found.removed - clean, ~inside).mean():.4f} of the range")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
