"""Pretrain the net that finds objects: `python benchmarks/objects_pretraining.py`.

It sees generated scenes alone, and then has its scores calibrated on more of them. By default the
result replaces the weights that ship with `unbraid-psa`.
"""

from collections import deque
from pathlib import Path

import cv2
import numpy as np
import torch
import tyro
from safetensors.torch import save_file
from sklearn.linear_model import LogisticRegression

from unbraid.psa.finding import Pyramid, scales_for
from unbraid.psa.finding._scales import Reader
from unbraid.psa.finding._scoring import evidence
from unbraid.psa.finding.net import WEIGHTS, ObjectNet, augment, map_losses, scene_example, stack
from unbraid.psa.finding.scenes import draw_scene
from unbraid.shared.cli import terminal
from unbraid.shared.discovery import best_ious, instances_of
from unbraid.shared.progress import track
from unbraid.shared.training import keeping_memory

# Each step draws one new scene, and takes its batch from this many of the latest.
POOL = 1500
BATCH = 8
RATE = 0.015
WARMUP_STEPS = 100
# The rate falls linearly to zero over this last share of the steps.
DECAY_SHARE = 0.5
CALIBRATION_SCENES = 500
# A candidate counts as wrong up to the first of these IoUs, and as right from the second.
WRONG_AND_RIGHT = (0.4, 0.75)


def train(net: ObjectNet, steps: int, rng: np.random.Generator, bfloat16: bool) -> None:
    """Muon trains the kernels, which it does much faster than AdamW, and AdamW the rest."""
    kernels = [value for name, value in net.named_parameters() if name.endswith("kernel")]
    others = [value for name, value in net.named_parameters() if not name.endswith("kernel")]
    optimisers = [
        torch.optim.Muon(kernels, lr=RATE, weight_decay=0.01),
        torch.optim.AdamW(others, lr=RATE / 5, weight_decay=0.0, fused=True),
    ]

    def rate_factor(step: int) -> float:
        return min((step + 1) / WARMUP_STEPS, 1, (steps - step) / (DECAY_SHARE * steps))

    schedules = [torch.optim.lr_scheduler.LambdaLR(each, rate_factor) for each in optimisers]
    pool = deque((scene_example(rng) for _ in range(POOL // 5)), maxlen=POOL)
    for _ in track(range(steps), "Pretraining", steps):
        pool.append(scene_example(rng))
        chosen = [pool[index] for index in rng.integers(len(pool), size=BATCH)]
        batch = stack([augment(example, rng, flip=True, recolour=True) for example in chosen])
        with torch.autocast("cpu", torch.bfloat16, enabled=bfloat16):
            maps = net(batch.pixels)
        sum(map_losses(maps, batch).values()).backward()
        for optimiser, schedule in zip(optimisers, schedules, strict=True):
            optimiser.step()
            optimiser.zero_grad()
            schedule.step()


def calibrate(net: ObjectNet, rng: np.random.Generator, scenes: int = CALIBRATION_SCENES) -> None:
    """Fit the logistic regression from a candidate's evidence to its overlap with the truth."""
    readings = []
    right = []
    weights = []
    for _ in track(range(scenes), "Calibrating", scenes):
        photo, labels = draw_scene(rng)
        reader = Reader(net.eval(), torch.float32, Pyramid(photo))
        levels = [reader.level(scale) for scale in scales_for(labels.shape)[0]]
        candidates = [instance for level in levels for instance in level.objects]
        readings.append(levels)
        right += [*np.interp(best_ious(candidates, instances_of(labels)), WRONG_AND_RIGHT, (0, 1))]
        weights += [(len(candidates) + 10) ** -0.5] * len(candidates)  # no crowd drowns the rest
    weights = np.array(weights) / np.mean(weights)
    # Part of the evidence depends on the scores, so the fit is repeated.
    for _ in range(3):
        table = np.vstack([evidence(levels, net.calibration.numpy()) for levels in readings])
        regression = LogisticRegression(C=10, fit_intercept=False, max_iter=1000).fit(
            np.vstack([table, table]),
            np.repeat([1, 0], len(table)),
            sample_weight=np.concatenate([weights * right, weights * np.subtract(1, right)]),
        )
        net.calibration.copy_(torch.from_numpy(regression.coef_[0]))


def main(out: Path = WEIGHTS, steps: int = 40_000, seed: int = 0, bfloat16: bool = True) -> None:
    """Train from scratch, and write the weights in float16."""
    cv2.setNumThreads(1)
    torch.manual_seed(seed)
    net = ObjectNet()
    with terminal(), keeping_memory():
        train(net, steps, np.random.default_rng(seed), bfloat16)
        calibrate(net, np.random.default_rng(seed + 1))
    save_file({name: value.half() for name, value in net.state_dict().items()}, out)


if __name__ == "__main__":
    tyro.cli(main)
