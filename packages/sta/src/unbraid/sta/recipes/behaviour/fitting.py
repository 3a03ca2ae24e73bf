"""Fitting a run of behaviours: its rounds of EM, its log and its files."""

import math
import time
from collections.abc import Callable

from unbraid.shared.processes import on_main
from unbraid.shared.progress import log
from unbraid.shared.storage import make_folder
from unbraid.shared.training import Run, write_tensors
from unbraid.sta.config import STAConfig
from unbraid.sta.data.labels import Labels
from unbraid.sta.recipes._inputs import TrackData
from unbraid.sta.recipes.behaviour.discovery import Discovery
from unbraid.sta.recipes.behaviour.inference import stored_model
from unbraid.sta.recipes.behaviour.markov import Posterior
from unbraid.sta.recipes.behaviour.model import BehaviourModel
from unbraid.sta.recipes.behaviour.teaching.lesson import take_lesson
from unbraid.sta.recipes.behaviour.teaching.teacher import Teacher

Round = Callable[[BehaviourModel], tuple[BehaviourModel, Posterior]]


@on_main
def fit_behaviours(run: Run, config: STAConfig, data: TrackData) -> None:
    """Fit or resume. A step is a round of EM."""
    if data.labels is None:
        _discover(run, config, data)
    else:
        _teach(run, config, data, data.labels)


def _discover(run: Run, config: STAConfig, data: TrackData) -> None:
    deadline = time.monotonic() + 60 * (config.max_minutes or math.inf)
    discovery = Discovery.of(data.used, data.fps, config)
    if run.step:
        model = discovery.resume(stored_model(run.weights(), data.fps))
    else:
        model = discovery.start()
        run.save_initial(model.as_module())
    if run.step >= config.steps:  # it was saved after its closing work
        return
    model, step = _rounds(run, discovery.step, model, range(run.step, config.steps), deadline)
    if step == config.steps:
        model = discovery.finish(model)
    else:
        log.info(f"Saved at step {step} of {config.steps}; the same command goes on.")
    _save(run, discovery.sample.with_examples(model), step)


def _teach(run: Run, config: STAConfig, data: TrackData, labels: Labels) -> None:
    """The rounds take a moment beside the trees, so a taught run is always fitted anew."""
    teacher = Teacher(take_lesson(data.used, data.fps, labels, config), config)
    start = teacher.start()
    run.save_initial(start.as_module())
    model, step = _rounds(run, teacher.step, teacher.with_trees(start), range(config.steps))
    model = teacher.finish(model)
    teacher.validate(model, start).save(run)
    _save(run, model, step)


def _rounds(
    run: Run, one_round: Round, model: BehaviourModel, steps: range, deadline: float = math.inf
) -> tuple[BehaviourModel, int]:
    """Take and log some rounds: at least one, and no more once the deadline has passed."""
    began = time.monotonic()
    run.rewind_log(steps.start or -1)
    for step in steps:
        model, expected = one_round(model)
        loss = -expected.log_likelihood / len(expected.states)
        run.log({"step": step + 1, "seconds": round(time.monotonic() - began, 2), "loss": loss})
        if time.monotonic() > deadline:
            break
    return model, step + 1


def _save(run: Run, model: BehaviourModel, step: int) -> None:
    module = model.as_module()
    checkpoint = make_folder(run.path / "checkpoints") / f"step-{step:08d}.safetensors"
    write_tensors(checkpoint, module.state_dict(), {"step": step})
    run.save_model(module, step)
