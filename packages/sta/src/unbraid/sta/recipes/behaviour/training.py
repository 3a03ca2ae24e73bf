"""Fitting a run of behaviours."""

import itertools
import math
import time
from collections.abc import Sequence

import numpy as np
from sklearn.metrics import adjusted_rand_score

from unbraid.shared.processes import on_main
from unbraid.shared.progress import log, track
from unbraid.shared.training import Run, write_tensors
from unbraid.sta.config import STAConfig
from unbraid.sta.data.clips import Span
from unbraid.sta.data.splits import Take
from unbraid.sta.following import Followed
from unbraid.sta.recipes.behaviour.fitting import ANIMAL, PERSON, Sample
from unbraid.sta.recipes.behaviour.model import SwitchingFields
from unbraid.sta.recipes.behaviour.steps import Stretch

_RESTARTS, _TRIAL_ROUNDS = 8, 4


def takes(followed: Followed) -> list[Take]:
    """Each recording once, however many animals it has."""
    return list({t.video: Take(t.video, t.digest, len(t)) for t in followed.tracks}.values())


def stretches(followed: Followed, spans: Sequence[Span]) -> list[Stretch]:
    """Those spans of every animal."""
    return [
        Stretch(subject, first, length - 1)
        for take, first, length in spans
        for subject in followed.tracks
        if subject.video == take.name
    ]


@on_main
def fit_behaviour(run: Run, config: STAConfig, followed: Followed, used: Sequence[Stretch]) -> None:
    """Go on from the run's model, or from the best of several starts. A step is a round of EM."""
    began, viewpoint = time.monotonic(), ANIMAL if followed.tracks[0].turns else PERSON
    deadline = began + 60 * (config.max_minutes or math.inf)
    sample = Sample(used, followed.fps, config.latent, viewpoint)
    if step := run.step:
        model = SwitchingFields.from_tensors(run.weights())
    else:
        model = _best_start(
            sample, config, (config.bout_seconds or viewpoint.bout_seconds) * followed.fps
        )
        model = sample.paced(model, config.bout_seconds) if config.bout_seconds else model
        run.save_initial(model.as_module())
    run.rewind_log(step or -1)
    while step < config.steps:
        states, loss = sample.relabel(model)
        before, model, step = model, sample.refit(model, states), step + 1
        run.log({"step": step, "seconds": round(time.monotonic() - began, 2), "loss": loss})
        if np.allclose(model.fields, before.fields, atol=1e-4):
            step = config.steps  # more rounds would change nothing
        elif time.monotonic() > deadline and step < config.steps:
            log.info(f"Saved at step {step} of {config.steps}; the same command goes on.")
            break
    if config.bout_seconds and step == config.steps:
        model = sample.paced(model, config.bout_seconds)
    (folder := run.path / "checkpoints").mkdir(exist_ok=True)
    module = model.as_module()
    write_tensors(folder / f"step-{step:08d}.safetensors", module.state_dict(), {"step": step})
    run.save_model(module, step)


def _best_start(sample: Sample, config: STAConfig, cost: float) -> SwitchingFields:
    """The start that has the least loss after a few rounds."""
    tried = []
    for number in track(range(_RESTARTS), "Starting", _RESTARTS):
        seed = int(np.random.default_rng([config.seed, number]).integers(2**31))
        start = model = sample.start(config.fields, cost, seed)[0]
        for _ in range(_TRIAL_ROUNDS):
            states, loss = sample.relabel(model)
            model = sample.refit(model, states)
        tried.append((loss, states, start))
    pairs = itertools.combinations((states for _, states, _ in tried), 2)
    agreement = np.mean([adjusted_rand_score(*pair) for pair in pairs])
    return min(tried, key=lambda attempt: attempt[0])[2].replace(agreement=agreement)
