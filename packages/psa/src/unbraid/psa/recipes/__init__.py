"""The models that psa can train. `config.recipe` names one of the packages here."""

from typing import TYPE_CHECKING, Any

from unbraid.psa.config import PSAConfig

if TYPE_CHECKING:
    from unbraid.psa.recipes.base import PSARecipe


def recipe_of(config: PSAConfig) -> "PSARecipe[Any, Any]":
    """The package that builds, trains and applies the model that `config` names."""
    match config.recipe:
        case "slots":
            from unbraid.psa.recipes import slots

            return slots
        case "additive":
            from unbraid.psa.recipes import additive

            return additive
        case "paste":
            from unbraid.psa.recipes import paste

            return paste
        case "objects":
            from unbraid.psa.recipes import objects

            return objects
        case "head":
            from unbraid.psa.recipes.objects import format_3

            return format_3
