"""Lasting, exclusive behaviours: a hidden Markov model of followed subjects."""

from typing import NoReturn

from unbraid.shared.errors import InputError
from unbraid.shared.training import Run
from unbraid.sta.config import STAConfig
from unbraid.sta.recipes._inputs import Parts, TrackData
from unbraid.sta.recipes.behaviour.inference import TrainedBehaviour

__all__ = ["NO_MODULE", "TrainedBehaviour", "build_model", "fit", "load"]

NO_MODULE = (
    "The model of behaviours is fitted by EM to whole recordings, so it has no module or "
    "objective for a loop of your own. Use `train`."
)


def build_model(config: STAConfig, parts: Parts) -> NoReturn:
    """Refuse, since the model's sizes and its start both come from the recordings."""
    raise InputError(NO_MODULE)


def fit(run: Run, config: STAConfig, data: TrackData) -> None:
    """Discover behaviours, or learn those of the labels."""
    # It imports scikit-learn, which applying a run does not need.
    from unbraid.sta.recipes.behaviour.fitting import fit_behaviours

    fit_behaviours(run, config, data)


def load(run: Run, config: STAConfig, parts: Parts) -> TrainedBehaviour:
    """Open the fitted model, which works on the CPU whatever the device."""
    return TrainedBehaviour(run, config)
