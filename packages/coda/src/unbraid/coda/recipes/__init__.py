"""The models that coda can train. Each module here is a `Recipe`."""

from unbraid.coda.config import CODAConfig
from unbraid.coda.recipes import diffusion
from unbraid.coda.recipes.diffusion import Parts, TrainedCODA, TrainingData
from unbraid.shared.training import Recipe


def recipe_of(config: CODAConfig) -> Recipe[CODAConfig, Parts, TrainingData, TrainedCODA]:
    """The recipe that `config` names."""
    match config.recipe:
        case "diffusion":
            return diffusion
