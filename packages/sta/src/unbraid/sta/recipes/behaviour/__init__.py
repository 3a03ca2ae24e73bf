"""Lasting, exclusive behaviours: one affine field at a time moves the followed subject's pose."""

from typing import Any, NoReturn

from unbraid.shared.errors import InputError
from unbraid.sta.recipes.behaviour.inference import load


def build_model(*_: Any, **__: Any) -> NoReturn:
    """There is no module to build before the recordings are known."""
    raise InputError(
        "The model of behaviours is fitted by EM to whole recordings, so it has no module or "
        "objective for a loop of your own. Use `train`."
    )


Objective = build_model
