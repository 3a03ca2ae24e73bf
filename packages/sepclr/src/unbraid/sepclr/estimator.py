"""SepCLR as a scikit-learn transformer."""

import tempfile
from collections.abc import Mapping
from typing import Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data
from torch import nn

from unbraid.sepclr.training import train_model_only
from unbraid.shared.errors import InputError

_SPACES = {"salient": ["salient"], "common": ["common"], "both": ["common", "salient"]}
_ARRAYS = {"allow_nd": True, "ensure_all_finite": "allow-nan"}


class SepCLR(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Learns from `X` and the groups `y`, and transforms `X` into its salient or common codes.

    `X` is a table `(M, F)`, which may have NaN, images `(M, H, W[, C])`, or volumes
    `(M, 1, X, Y, Z)`. All rows are trained on: splitting is left to scikit-learn.

    Args:
        background: The value or values of `y` that mark the controls. By default 0, or `control`.
        space: Which codes `transform` gives. `both` puts the common ones first.
        preset: A name in `PRESETS`. By default it suits the data.
        encoder: The name of an encoder, or a module of your own.
        common_dim: As in `SepCLRConfig`; like the next four, None leaves it to the preset.
        salient_dim: Likewise.
        steps: Likewise.
        batch_size: Likewise.
        independence_weight: Likewise.
        settings: Any other fields of `SepCLRConfig`.
        random_state: The seed.

    Attributes:
        model_: The `TrainedSepCLR`.
        history_: The training log.
    """

    def __init__(
        self,
        *,
        background: object = None,
        space: Literal["salient", "common", "both"] = "salient",
        preset: str | None = None,
        encoder: str | nn.Module | None = None,
        common_dim: int | None = None,
        salient_dim: int | None = None,
        steps: int | None = None,
        batch_size: int | None = None,
        independence_weight: float | None = None,
        settings: Mapping[str, object] | None = None,
        random_state: int | np.random.RandomState | None = 0,
    ) -> None:
        self.background = background
        self.space = space
        self.preset = preset
        self.encoder = encoder
        self.common_dim = common_dim
        self.salient_dim = salient_dim
        self.steps = steps
        self.batch_size = batch_size
        self.independence_weight = independence_weight
        self.settings = settings
        self.random_state = random_state

    def fit(self, X: ArrayLike, y: ArrayLike) -> Self:
        """Train on all of `X`.

        Args:
            X: M samples.
            y: Each one's group, `(M,)`.

        Returns:
            This estimator.
        """
        self._names()
        X, y = validate_data(self, X, y, **_ARRAYS)
        params = self.get_params(deep=False)
        given = {name: value for name, value in params.items() if value is not None}
        seed = self.random_state
        if not isinstance(seed, int | np.integer):
            seed = check_random_state(seed).randint(2**31)
        for name in ("space", "settings", "random_state"):
            given.pop(name, None)
        with tempfile.TemporaryDirectory() as folder:
            options = {"seed": seed, "hold_out": 0, **given, **(self.settings or {})}
            self.model_ = train_model_only((X, y), folder, **options)
            self.history_ = self.model_.run.history()
        return self

    def transform(self, X: ArrayLike) -> NDArray[np.float32]:
        """Encode samples.

        Args:
            X: M samples of the kind that was fitted.

        Returns:
            `(M, D)`, from the chosen `space`.
        """
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_ARRAYS)
        codes = self.model_.encode(self.model_.inputs(self.model_.read(X, labelled=False)))
        return np.hstack([getattr(codes, name) for name in self._names()])

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        """`salient_0`... or `common_0`..., as in `sepclr embed`.

        Args:
            input_features: Unused.

        Returns:
            One name for each column of `transform`.
        """
        check_is_fitted(self)
        spaces = self.model_.model
        branches = {"common": spaces.common, "salient": spaces.salient or spaces.common}
        names = [f"{n}_{i}" for n in self._names() for i in range(branches[n].head.out_features)]
        return np.array(names, object)

    def _names(self) -> list[str]:
        if self.space not in _SPACES:
            raise InputError(f"space must be one of {', '.join(_SPACES)}, not {self.space!r}.")
        return _SPACES[self.space]

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags
