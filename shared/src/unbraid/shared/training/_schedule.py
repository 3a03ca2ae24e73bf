"""The learning rate as a function of the step."""

import math

from unbraid.shared.config import TrainConfig


def learning_rate(config: TrainConfig, step: int) -> float:
    """The rate of step `step`, counted from 0: a linear warm-up times the decay."""
    decay = {
        "constant": 1.0,
        "cosine": (1 + math.cos(math.pi * step / config.steps)) / 2,
        "exponential": math.pow(0.5, step / config.half_life),
    }[config.schedule]
    return config.learning_rate * min(1, (step + 1) / max(config.warmup_steps, 1)) * decay
