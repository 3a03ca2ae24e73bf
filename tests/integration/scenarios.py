"""Small trainings of every method, for one process or for several under `accelerate launch`.

As a program it trains them all, or those that are named, into the folder that it is given.
"""

import gc
import json
import os
import signal
import sys
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import ClassVar
from unittest import mock

import numpy as np
import pandas as pd
import torch
from accelerate import Accelerator
from PIL import Image
from torch import distributed
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

from unbraid import coda, psa, sepclr, sta
from unbraid.shared import InputError
from unbraid.shared.data import MovingDigits, Scenes
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.launch import launched_count, launched_rank
from unbraid.shared.report import Report
from unbraid.shared.training import Run, _loop

# No batch divides evenly between two processes, and no held-out part fills its batches.
COMMON = {
    "device": "cpu",
    "precision": "fp32",
    "batch_size": 5,
    "max_grad_norm": None,
    "warmup_steps": 0,
}
SLOTS = {"image_size": 16, "num_slots": 3, "slot_width": 8, "hold_out": 0.5}
PSA = SLOTS | {"preset": "scenes-cpu", "encoder_width": 8, "decoder_width": 8}
BLOCKS = {"preset": "scenes-cpu", "recipe": "additive", "decoder": "additive", "restarts": 2}
BLOCKS |= {"image_size": 8, "encoder_width": 8, "decoder_width": 8, "hold_out": 0.5}
CODA = SLOTS | {"preset": "scenes-cpu", "encoder_width": 16, "slot_hidden": 8, "sampling_steps": 10}
CODA |= {"restarts": 1, "contrastive_weight": 0.5, "drop_rate": 0.3}
SEPCLR = {"batch_size": 7, "score": False, "common_dim": 3, "salient_dim": 2, "projector_width": 4}
CONV = SEPCLR | {"image_size": 8, "widths": (4, 4), "strides": (2, 1), "noise": 0.1}
STA = {"image_size": 8, "latent": 4, "width": 8, "field_width": 4, "motion_width": 6, "fields": 3}
STA |= {"clip_steps": 3, "jitter": 0.05}
DIGITS = STA | {"preset": "digits-cpu", "stage_one": 0, "replay_weight": 0}

# By name: the method, its data, and its settings.
SCENARIOS = {
    "psa": (psa, "photos", PSA | {"flip": True}),
    "psa-blocks": (psa, "photos", BLOCKS),
    "psa-recombining": (psa, "photos", BLOCKS | {"fade_steps": 1, "batch_size": 9, "restarts": 1}),
    "coda": (coda, "photos", CODA | {"contrastive_warmup": 0}),
    "sepclr-table": (sepclr, "table", SEPCLR | {"widths": (6,), "accumulate": 2}),
    "sepclr-critic": (sepclr, "table", SEPCLR | {"independence": "tc", "attributes": "age"}),
    "sepclr-images": (sepclr, "images", CONV),
    "sepclr-volumes": (sepclr, "volumes", CONV),
    "sta-footage": (sta, "clips", STA | {"stage_one": 1}),
    "sta-replay": (sta, "clips", STA | {"stage_one": 0, "replay_weight": 1, "held_speeds": 0.7}),
    "sta-digits": (sta, "digits", DIGITS),
    "sta-dense": (sta, "digits", DIGITS | {"coefficients": "dense"}),
}
_RARE = {
    "psa-recombining",
    "sepclr-critic",
    "sepclr-volumes",
    "sta-footage",
    "sta-digits",
    "sta-dense",
}
IN_TWO = [name for name in SCENARIOS if os.environ.get("UNBRAID_SLOW") or name not in _RARE]
# Stopped after step 2 of 5: in an epoch, and before the stage or the term that starts at step 3.
RESUMED = {
    "psa": SCENARIOS["psa"],
    "coda": (coda, "photos", CODA | {"contrastive_warmup": 3}),
    "sepclr": SCENARIOS["sepclr-images"],
    "sta": (sta, "clips", STA | {"stage_one": 0.6, "replay_weight": 1}),
}


def write_photos(folder):
    """Fifteen scenes with masks, in the layout of MOVi."""
    (folder / "photos").mkdir()
    for index in range(15):
        scene = Scenes(15, size=16).scene(index)
        Image.fromarray(scene.image).save(folder / f"photos/{index}.jpg")
        Image.fromarray(scene.mask.astype(np.uint8)).save(folder / f"photos/{index}_mask.png")


def data(name, folder):
    random, labels = np.random.default_rng(0), np.arange(24) % 2
    if name == "table":
        table = pd.DataFrame(random.normal(size=(24, 5))).add_prefix("f")
        return table.assign(group=np.array(["control", "case"])[labels], age=random.random(24))
    if name in {"images", "volumes"}:
        return random.random((24, 3, 8, 8) if name == "images" else (24, 1, 8, 8, 8)), labels
    digits = MovingDigits(random.integers(256, size=(20, 8, 8), dtype=np.uint8))
    return {"photos": folder / "photos", "digits": digits}.get(name) or digits.draw(13, 3, 8, 0)[0]


def train(scenario, folder, out, *, report=False, **changes):
    method, name, settings = scenario
    pipeline = {"pipeline": (folder / "pipeline").read_text()} if method is coda else {}
    needs_report = Run.needs_report if report else lambda _: False
    with (  # each of these would take longer than the steps
        mock.patch.object(Report, "figure"),
        mock.patch.object(Run, "needs_report", needs_report),
        mock.patch.multiple("unbraid.sta.recipes.linear._fitting", _RESTARTS=1, _ROUNDS=6),
        mock.patch("unbraid.shared.discovery.scoring._evaluate._EXAMPLES", 3),
    ):
        return method.train(data(name, folder), out, **COMMON | settings | pipeline | changes)


@contextmanager
def sigterm_after(steps, rank):
    """Signals one process only. Every process should then leave through its handler."""
    advance, before = _loop._Trainer.advance, signal.signal(signal.SIGTERM, lambda *_: sys.exit())

    def signalling(trainer, stream):
        advance(trainer, stream)
        if trainer.step == steps and launched_rank() == rank:
            signal.raise_signal(signal.SIGTERM)

    _loop._Trainer.advance = signalling
    try:
        with suppress(SystemExit):
            yield
            raise AssertionError("the signal was lost")
    finally:
        _loop._Trainer.advance = advance
        signal.signal(signal.SIGTERM, before)


def stop_and_resume(name, folder, out, rank=0):
    train(RESUMED[name], folder, out / f"straight-{name}", steps=5)
    # Several processes count their votes a step later.
    with sigterm_after(2 if launched_count() == 1 else 1, rank):
        train(RESUMED[name], folder, out / f"resumed-{name}", steps=5)
    train(RESUMED[name], folder, out / f"resumed-{name}", steps=5)


class Recording(torch.nn.Module):
    """An encoder that keeps what its dropout, as a layer and as a function, has left of ones."""

    kept: ClassVar[list] = []

    def __init__(self):
        super().__init__()
        self.linear, self.dropout = torch.nn.Linear(6, 4), torch.nn.Dropout()

    def forward(self, rows):
        if self.training:
            ones = torch.ones(64)
            masks = self.dropout(ones), self.dropout(ones), torch.nn.functional.dropout(ones)
            self.kept.extend(mask.tolist() for mask in masks)
        return self.linear(rows)


def communication(folder, out):
    """What is sent in some steps, and what dropout draws."""
    train(SCENARIOS["sepclr-table"], folder, out / "dropout", steps=1, encoder=Recording())
    prepare, buckets, sizes = Accelerator.prepare, [], []

    def count(state, bucket):
        buckets.append(1)
        return default_hooks.allreduce_hook(state, bucket)

    def counting(accelerator, module):
        wrapped = prepare(accelerator, module)
        wrapped.register_comm_hook(None, count)
        return wrapped

    def watching(send, place):
        return lambda *a, **k: sizes.append(a[place].numel()) or send(*a, **k)

    with mock.patch.object(Accelerator, "prepare", counting):
        train(SCENARIOS["psa"], folder, out / "accumulating", steps=2, accumulate=3)
    with (
        mock.patch.object(distributed, "all_reduce", watching(distributed.all_reduce, 0)),
        mock.patch.object(distributed, "all_gather", watching(distributed.all_gather, 1)),
    ):
        train(SCENARIOS["sepclr-images"], folder, out / "borrowing", steps=1)
    return {"dropout": Recording.kept, "buckets": len(buckets), "largest message": max(sizes)}


def main(folder, out):
    facts = {"computed": 0, "written": []}
    compute = FeatureCache.compute

    def counted(*arguments):
        facts["computed"] += 1
        return compute(*arguments)

    def audit(event, arguments):
        writes = event == "open" and (arguments[2] or 0) & (os.O_WRONLY | os.O_RDWR)
        changes = writes or event in {"os.rename", "os.remove", "os.mkdir"}
        if changes and str(arguments[0]).startswith(str(out)):
            facts["written"].append(str(arguments[0]))

    sys.addaudithook(audit)
    FeatureCache.compute = counted
    model = train(SCENARIOS["psa"], folder, out / "psa", report=True, steps=2, learning_rate=1e-9)
    FeatureCache.compute = compute
    for name in IN_TWO:
        train(SCENARIOS[name], folder, out / name, report=True, steps=2, learning_rate=1e-9)
    facts["scores"] = psa.evaluate(model, folder / "photos", out / "eval").scores
    cohort = train(RESUMED["sepclr"], folder, out / "scored", report=True, steps=1, score=True)
    facts["verdict"] = cohort.evaluation.verdict()
    facts |= communication(folder, out)
    for name in RESUMED:
        stop_and_resume(name, folder, out, rank=1)
    for name in ("seed", "steps"):  # a resumed run may change its steps, but a process may not
        try:
            apart = {"steps": 1, name: 1 + launched_rank()}
            train(SCENARIOS["psa"], folder, out / f"other-{name}", **apart)
        except InputError as error:
            facts[f"other {name}"] = str(error)
    (folder / f"facts-{launched_rank()}.json").write_text(json.dumps(facts))


if __name__ == "__main__":
    gc.set_threshold(25_000)
    torch.manual_seed(launched_rank())  # what a process drew before must not matter
    folder, out, *names = map(Path, sys.argv[1:])
    for name in map(str, names):
        train(SCENARIOS[name], folder, out / name, report=True, steps=2, learning_rate=1e-9)
    if not names:
        main(folder, out)
