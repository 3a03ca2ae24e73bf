"""Lets a recipe that has no `load` yet meet `PSARecipe`."""

from types import SimpleNamespace
from typing import Any

from unbraid.psa.recipes.base import new_model
from unbraid.shared.training import seeded


def adapted(module: Any) -> Any:
    """The module itself if it meets the protocol, or else a stand-in that does."""
    if hasattr(module, "load"):
        return module

    def build_model(config: Any, parts: Any) -> Any:
        return module.build_model(config, parts.input_shape(config), parts.cache)

    def fit(run: Any, config: Any, data: Any) -> None:
        model = new_model(config, data.parts.cache)
        if "classes" in run.record:
            with seeded(config.seed):
                model.with_classes(len(run.record["classes"]))
        module.fit(model, config, run, data.parts.cache, data.used, data.held_out)

    def load(run: Any, config: Any, parts: Any) -> Any:
        model = new_model(config, parts.cache)
        run.load_model(model)
        return module.Trained(run, config, model.to(parts.device), parts.cache)

    return SimpleNamespace(**vars(module) | {"build_model": build_model, "fit": fit, "load": load})
