"""A common code from a frozen backbone, beside a salient one that was learned."""

from collections import defaultdict
from pathlib import Path
from weakref import WeakKeyDictionary

import numpy as np
import torch
from torch.nn import functional

from unbraid.sepclr.config import SepCLRConfig
from unbraid.sepclr.decoder import ImageDecoder, restored
from unbraid.sepclr.geometry import ControlCentroid, Floats, Mask, kmeans, subject_means
from unbraid.sepclr.layers import TwoSpaces
from unbraid.shared.encoders import Backbone, Features
from unbraid.shared.hub import at_commit
from unbraid.shared.progress import track
from unbraid.shared.training import load_weights, read_tensors, seeded, write_tensors

COMMON = "common.safetensors"

_DECODER = "decoder/"
_CLUSTERS = 48  # of the targets' salient codes, which is finer than any set of subtypes
_ROWS_PER_CLUSTER = 20  # at the least
_ERASED = 20  # directions; more would take common variation with them
_AT_ONCE = 16


def recorded_backbone(folder: Path, name: str) -> str:
    """The backbone `name`, at the commit that any common code in a run's folder was fitted with."""
    if not (folder / COMMON).exists():
        return name
    return at_commit(name, read_tensors(folder / COMMON, metadata_only=True)[1].get("commit"))


class FrozenCommon:
    """c = (f - mean) @ axes, for the mean f of a backbone's patch tokens.

    The axes are f's principal components, once the directions are gone in which f differs between
    the controls and clusters of the targets' s. With `removal_steps`, the backbone sees each image
    after `decoder` has taken its salient part away, as the trained `model` reads it.
    """

    def __init__(self, config: SepCLRConfig, model: TwoSpaces, precision: str) -> None:
        device = next(model.parameters()).device
        self.config = config
        self.model = model
        self.backbone = Backbone(config.backbone).to(device)
        with seeded(config.seed):
            self.decoder = ImageDecoder.of(config).to(device) if config.removal_steps else None
        self.backbone.lower(precision)
        self.backbone.grid(config.backbone_size, config.backbone_size)
        self.arrays: dict[str, Floats] = {}
        self._known: dict[bool, WeakKeyDictionary[Features, Floats]] = defaultdict(
            WeakKeyDictionary
        )

    @torch.no_grad()
    def features(self, inputs: Features, erased: bool = True) -> Floats:
        """f, `(M, width)`. Unless `erased`, it is that of the whole images."""
        decoder = self.decoder if erased else None
        known = self._known[decoder is None]
        if inputs not in known:
            parts = torch.arange(len(inputs)).split(_AT_ONCE)
            size = self.config.backbone_size
            found = []
            for rows in track(parts, "Computing features", len(parts)):
                images = inputs.batch(rows.tolist()).to(self.backbone.mean.device)
                images = images if decoder is None else restored(decoder, self.model, images)
                images = functional.interpolate(images, size, mode="bicubic", antialias=True)
                found.append(self.backbone(images.clamp(0, 1)).mean((2, 3)).cpu())
            known[inputs] = torch.cat(found).numpy()
        return known[inputs]

    def __call__(self, inputs: Features, erased: bool) -> Floats:
        """c, `(M, common_dim)`; or unless `erased`, the plain principal components."""
        centred = self.features(inputs, erased) - self.arrays["mean"]
        return np.asarray(centred @ self.arrays["axes" if erased else "plain"], np.float32)

    def fit(self, inputs: Features, salient: Floats, is_target: Mask) -> None:
        """Find the axes from some training rows, and their salient codes `(M, D)`."""
        features = self.features(inputs).astype(float)
        centred = features - features.mean(0)
        labels = np.full(len(features), -1)
        points = ControlCentroid.of(salient[~is_target]).directions(salient[is_target])
        count = min(_CLUSTERS, len(points) // _ROWS_PER_CLUSTER + 1)
        labels[is_target] = kmeans(points, count, starts=3).labels_
        means = subject_means(centred, labels)
        gone = np.linalg.svd(means, full_matrices=False).Vh[: min(_ERASED, len(means) - 1)]
        self.arrays = {"mean": features.mean(0)}
        for name, rows in (("plain", centred), ("axes", centred - centred @ gone.T @ gone)):
            axes = np.linalg.svd(rows, full_matrices=False).Vh[: self.config.common_dim].T
            self.arrays[name] = np.pad(axes, ((0, 0), (0, self.config.common_dim - axes.shape[1])))

    def save(self, folder: Path, step: int) -> None:
        """Keep the axes and any decoder in a run, for the model of that `step`."""
        tensors = {name: torch.tensor(array.copy()) for name, array in self.arrays.items()}
        if self.decoder is not None:
            tensors |= self.decoder.state_dict(prefix=_DECODER)
        write_tensors(folder / COMMON, tensors, {"step": step, **self.backbone.metadata()})

    def load(self, folder: Path, step: int) -> bool:
        """Take those of a run's model of that `step`. Returns whether it has any."""
        if not (folder / COMMON).exists():
            return False
        tensors, facts = read_tensors(folder / COMMON)
        self.backbone.match(facts)
        if self.decoder is not None:
            names = [name for name in tensors if name.startswith(_DECODER)]
            weights = {name.removeprefix(_DECODER): tensors.pop(name) for name in names}
            load_weights(self.decoder, weights, folder)
        self.arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
        return bool(facts["step"] == step)
