"""Where the time of each method's default training step goes. Run by `nox -s bench -- steps`.

The data is real, from the folder that `UNBRAID_TEST_DATA` names. `compile` is not run by default.
"""

import os
import statistics
import sys
import tempfile
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from measure import choose, now

from unbraid import coda, psa, sepclr, sta
from unbraid.coda.pretrained.miniature import miniature
from unbraid.coda.pretrained.pipeline import Pipeline
from unbraid.shared.data import Resize, open_images
from unbraid.shared.encoders import Backbone
from unbraid.shared.training import _loop

_WARM_STEPS, _LEAST_STEPS, _SECONDS = 5, 25, 4.0
DATA = Path(os.environ.get("UNBRAID_TEST_DATA", "."), "data")
MICE = {"group": "class", "background": "c-CS-s", "subject": "MouseID", "subject_pattern": "[^_]+"}
# Enough photos that their features are read from the disk, as those of a larger folder are.
CASES: dict[str, tuple[Any, Any, dict[str, Any]]] = {
    "psa, COCO": (psa, DATA / "coco", {"max_images": 64}),
    "psa, CIFAR-10": (psa, DATA / "cifar10/cifar10.npz", {}),
    "coda, COCO": (coda, DATA / "coco", {"max_images": 64, "contrastive_warmup": 0}),
    "sepclr, brain MRI": (sepclr, DATA / "brain_mri/brain_mri.npz", {}),
    "sepclr, mouse proteins": (sepclr, DATA / "mice_protein/Data_Cortex_Nuclear.csv", MICE),
    "sta, fly video": (sta, DATA / "videos/fly_pair.mp4", {}),
    "sta, MNIST": (sta, DATA / "mnist", {"stage_one": 0}),
}


class _Enough(Exception):
    pass


def profile(case: str, device: torch.device, **changes: Any) -> dict[str, float]:
    """Mean seconds of a `step`, and of them those for `data` and the `model`.

    The model's are the two passes, clipping and the optimiser. On a GPU, the timers themselves wait
    for the device, so the shares are upper bounds on what the host holds up.
    """
    spent, starts, advance = Counter[str](), list[float](), _loop._Trainer.advance

    def timed(kind: str, function: Callable[..., Any]) -> Callable[..., Any]:
        def call(*arguments: Any, **named: Any) -> Any:
            start, result = now(), function(*arguments, **named)
            spent[kind] += (now() - start) * (len(starts) > _WARM_STEPS)
            return result

        return call

    def watched(trainer: Any, stream: Iterator[Any]) -> None:
        starts.append(now())
        if len(starts) > _WARM_STEPS + _LEAST_STEPS and starts[-1] - starts[_WARM_STEPS] > _SECONDS:
            raise _Enough
        advance(trainer, iter(timed("data", lambda: next(stream)), None))

    method, data, settings = CASES[case]
    if method is coda:  # on an empty cache, the steps that build this would be timed instead
        miniature()
    rare = {"validate_every": 10**6, "checkpoint_every": 10**6, "steps": 10**5}
    with ExitStack() as stack, suppress(_Enough):
        stack.enter_context(mock.patch.object(_loop._Trainer, "advance", watched))
        for owner, name in (
            (_loop, "apply"),
            (torch.Tensor, "backward"),
            (torch.nn.utils, "clip_grad_norm_"),
            (torch.optim.AdamW, "step"),
        ):
            stack.enter_context(
                mock.patch.object(owner, name, timed("model", getattr(owner, name)))
            )
        out = stack.enter_context(tempfile.TemporaryDirectory())
        method.train(data, out, device=str(device), **settings | rare | changes)
    spent["step"] = starts[-1] - starts[_WARM_STEPS]
    return {kind: total / (len(starts) - 1 - _WARM_STEPS) for kind, total in spent.items()}


def shares(device: torch.device) -> None:
    """The share of a step that waits for data, and that the loop itself takes."""
    print(f"\n{'Default training':<28}{'ms a step':>10}{'data':>8}{'loop':>8}")
    for case in CASES:
        step, data, model = map(profile(case, device).get, ("step", "data", "model"))
        loop = step - data - model
        print(f"  {case:<26}{1e3 * step:10.1f}{data / step:8.1%}{loop / step:8.1%}", flush=True)


def caching(device: torch.device) -> None:
    """A CODA step on cached inputs, beside one that runs the backbone and the VAE."""
    config, images = coda.PRESETS["photos-cpu"], open_images(DATA / "coco", "train")
    cached = profile("coda, COCO", device, preset=config)
    backbone = Backbone(config.backbone).to(device)
    pipeline = Pipeline(str(miniature()))
    autoencoder = pipeline.autoencoder().to(device)
    seen, drawn = (
        torch.stack([Resize(side, side)(images[i]) for i in range(config.batch_size)]).to(device)
        for side in (config.image_size, pipeline.size)
    )
    seconds = []
    for _ in range(4):
        start, _ = now(), (backbone(seen), autoencoder.moments(drawn))
        seconds.append(now() - start)
    fresh = cached["step"] - cached["data"] + statistics.median(seconds[1:])
    print(
        f"\nA CODA step: {1e3 * cached['step']:.0f} ms on cached inputs, and {1e3 * fresh:.0f} ms "
        f"with both encoders run on decoded photos: {fresh / cached['step']:.1f}x."
    )


def compiling(device: torch.device) -> None:
    """What `--compile` gains, once it has compiled."""
    print(f"\n{'--compile':<28}{'ms before':>10}{'ms after':>10}")
    for case in ("psa, CIFAR-10", "coda, COCO", "sepclr, brain MRI", "sta, MNIST"):
        plain, compiled = (profile(case, device, compile=on) for on in (False, True))
        cells = f"{1e3 * plain['step']:10.1f}{1e3 * compiled['step']:10.1f}"
        print(f"  {case:<26}{cells}", flush=True)


if __name__ == "__main__":
    parts = {"shares": shares, "caching": caching, "compile": compiling}
    names, place = choose(__doc__, list(parts), usual=("shares", "caching"))
    if not DATA.is_dir():
        print("Whole steps need the sample data: set UNBRAID_TEST_DATA to its folder.")
        sys.exit()
    warnings.simplefilter("ignore")
    for chosen in names:
        parts[chosen](place)
