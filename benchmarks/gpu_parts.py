"""One part of `gpu_check.py`, which starts this. Each finding is a line `row {...}`."""

import itertools
import json
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from measure import now

ROOT = Path(__file__).parents[1].resolve()
NAME, DEVICE, STEPS, WORK = sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(sys.argv[4])
SMALL, ON_GPU = "small" in sys.argv[5:], DEVICE.startswith("cuda")
if not ON_GPU:
    os.environ["TRITON_INTERPRET"] = "1"

Row = dict[str, Any]


def attempt(facts: Row, work: Callable[[], Row]) -> None:
    """Print what `work` finds, or how it fails."""
    try:
        found = work()
    except Exception as error:
        found = {"error": f"{type(error).__name__}: {error}"[:600]}
    print("\nrow", json.dumps(facts | found), flush=True)


def cases(tiny: bool) -> Iterator[tuple[str, tuple[int, ...]]]:
    """Each op at its usual sizes `(B, N, K, D)`."""
    shapes = [(1, 40, 3, 4)] if tiny else [(32, 1024, 7, 256), (8, 1024, 24, 256)]
    yield from itertools.product(("mixture_step", "slot_attention_step"), shapes)
    yield "kernel_log_density", (1, 20, 1, 4) if tiny else (1, 4096, 1, 64)


def timed(op: str, shape: tuple[int, ...], backend: str, compiled: bool = False) -> Row:
    """Milliseconds of both passes, which must give the gradient that `fused` gives."""
    from unbraid.shared import ops

    (B, N, K, D), generator = shape, torch.Generator().manual_seed(0)
    q, x = (0.3 * torch.randn(B, n, D, generator=generator).to(DEVICE) for n in (K, N))
    others = torch.ones_like(q), q.new_zeros(B, K)

    def loss(x: torch.Tensor, backend: Any) -> torch.Tensor:
        if op == "kernel_log_density":
            return ops.kernel_log_density(x[0], tau=2.0, backend=backend).square().sum()
        given = others if op == "mixture_step" else ()
        return getattr(ops, op)(q, *given, x, x, backend=backend)[0].square().sum()

    forward = torch.compile(loss, dynamic=False) if compiled else loss
    expected = torch.autograd.grad(loss(x.requires_grad_(), "fused"), x)[0]
    found = torch.autograd.grad(forward(x, backend), x)[0]
    if not (gap := float((found - expected).norm() / expected.norm())) < 1e-2:
        raise AssertionError(f"its gradient is {gap:.2g} from that of fused")
    calls, start = 20 if ON_GPU else 1, now()
    for _ in range(calls):
        torch.autograd.grad(forward(x, backend), x)
    return {"ms": round(1e3 * (now() - start) / calls, 3)}


def tests() -> None:
    """The ops' own tests, whose kernels use the GPU if there is one."""
    import pytest

    chosen = "far_from_the_origin" if SMALL else "not cpp and not compiler"
    options = ["-q", "-p", "no:cacheprovider", "--tb=line", "-k", chosen]
    sys.exit(pytest.main([str(ROOT / "tests/ops/test_kernels.py"), *options]))


def ops() -> None:
    """`auto` beside `fused`, and then beside `torch.compile` of the reference."""
    rows = {"auto": ("auto",), "fused": ("fused",)}
    rows |= {} if SMALL else {"compiled reference": ("reference", True)}
    warnings.simplefilter("error", RuntimeWarning)  # `auto` warns when it gives a kernel up
    for (row, how), (op, shape) in itertools.product(rows.items(), cases(SMALL)):
        attempt({"op": op, "shape": shape, "backend": row}, partial(timed, op, shape, *how))


def tiles() -> None:
    """Today's tiles, and each with one size halved or doubled. One may not fit the chip."""
    from triton.runtime.errors import OutOfResources

    from unbraid.shared.ops._triton import density, slots

    def fitting(op: str, shape: tuple[int, ...]) -> Row:
        try:
            return timed(op, shape, "triton")
        except OutOfResources:
            return {"fits": False}

    changes = [("BN", 1), *itertools.product(("BN", "num_warps", "BD"), (0.5, 2))]
    for (size, factor), (op, shape) in itertools.product(
        changes[: 2 if SMALL else None], cases(not ON_GPU)
    ):
        tile = next(own for most, own in slots._TILES.items() if shape[2] <= most)
        tile = density._TILE if op == "kernel_log_density" else tile
        if (value := int(tile[size] * factor)) >= 16 or size == "num_warps":
            with mock.patch.dict(tile, {size: value}):
                attempt({"op": op, "shape": shape, "tile": dict(tile)}, partial(fitting, op, shape))


def training() -> None:
    """The method's recipes that use a GPU, in each precision. The backbone is a tiny one."""
    import numpy as np

    from unbraid.shared.data import MovingDigits, Scenes

    method = __import__(f"unbraid.{NAME}", fromlist=["train"])
    images = np.stack([Scenes(64).scene(index).image for index in range(64)])
    fixtures, random = ROOT / "tests/fixtures", np.random.default_rng(0)
    groups, frozen = np.arange(64) % 2, {"backbone": str(fixtures / "format-3/vit")}
    miniature = {"pipeline": str(fixtures / "format-1/coda/pipeline"), "contrastive_warmup": 1}
    photos, unscored = images[: 4 if SMALL else 16], {"batch_size": 32, "score": False}
    labelled = WORK / "labelled.npz"
    Scenes(len(photos)).save(labelled)
    recipes: dict[str, tuple[Any, Row]] = {
        "psa": {
            "scenes-cpu": (images, {}),
            "objects": (labelled, frozen | {"image_size": 32, "labelled": str(labelled)}),
            "photos-paste-cpu": (photos, frozen | {"image_size": 32, "composites": 8}),
            "additive": (images, {}),
        },
        "coda": {"scenes-cpu": (images, miniature)},
        "sepclr": {
            "photos-cpu": ((images, groups), unscored),
            "patches": ((images, groups), unscored | frozen | {"backbone_size": 32}),
            "cohort": ((random.normal(size=(64, 20)), groups), unscored),
            "volumes-cpu": ((random.random((64, 1, 16, 16, 16), np.float32), groups), unscored),
        },
        "sta": {
            "digits-cpu": (MovingDigits.bundled(), {}),
            "footage-cpu": (MovingDigits.bundled().draw(64, 8, 16, 0).frames, {"image_size": 16}),
        },
    }[NAME]

    def train(preset: str, precision: str) -> Row:
        data, settings = recipes[preset]
        small = {"batch_size": 4} | (
            {} if "backbone" in settings or preset == "cohort" else {"image_size": 8}
        )
        settings = settings | {"preset": preset} | (small if SMALL else {})
        options = {"steps": STEPS, "log_every": 1, "device": DEVICE, "precision": precision}
        run = method.train(data, WORK / f"{NAME}-{preset}-{precision}", **settings | options).run
        first, *_, last = (row for row in run.history() if "loss" in row)
        if not math.isfinite(last["loss"]):
            raise AssertionError(f"the loss is {last['loss']}")
        pace = (last["seconds"] - first["seconds"]) / (last["step"] - first["step"])
        return {"first_loss": first["loss"], "last_loss": last["loss"], "ms": round(1e3 * pace, 1)}

    precisions = ("bf16", "fp32", "fp16") if ON_GPU else ("fp32", "bf16")[: 1 if SMALL else 2]
    for precision, preset in itertools.product(precisions, recipes):
        attempt({"preset": preset, "precision": precision}, partial(train, preset, precision))


if __name__ == "__main__":
    {"tests": tests, "ops": ops, "tiles": tiles}.get(NAME, training)()
