"""`find`: the net's objects, pooled with those of slots where the net does not explain a photo."""

import copy
import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal, Self

import torch
from torch import Tensor

from unbraid.psa.config import PSAConfig
from unbraid.psa.finding._appearance import appearance_vectors
from unbraid.psa.finding._faintness import doubt_the_faint
from unbraid.psa.finding._pooling import pool, pooled_trust
from unbraid.psa.finding._pyramid import Pyramid
from unbraid.psa.finding._scales import Reader
from unbraid.psa.finding._survey import Survey, survey, trust
from unbraid.psa.finding.net import ObjectNet
from unbraid.psa.finding.slots import SlotFinder, backbone_of, large_things
from unbraid.shared.data import ImageSet, evenly_spaced
from unbraid.shared.discovery import Detection, Detector, Instance, Parse, Photo
from unbraid.shared.encoders import FeatureCache
from unbraid.shared.encoders.components import Prior
from unbraid.shared.errors import InputError
from unbraid.shared.places import references
from unbraid.shared.storage import digest_of

VectorKind = Literal["appearance", "backbone"]

_DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
# This many photos decide whether a collection's vectors come from the backbone.
_VOTERS = 3


class Finder(Detector):
    """Finds objects with a net, and with slots where the net does not explain a photo.

    Args:
        net: In evaluation mode, on its device.
        config: The slots' settings.
        slots: From `lazy_slots`.
        precision: Of the net: `fp32`, `bf16` or `fp16`.

    Attributes:
        net_alone: Whether the net's objects are taken as they are, as those of a taught net are.
            Otherwise slots may add some, and faint ones are doubted.
        vector_kind: What objects are grouped and searched by.
    """

    min_score = 0.5

    def __init__(
        self, net: ObjectNet, config: PSAConfig, slots: Callable[[], SlotFinder], precision: str
    ) -> None:
        self.net = net
        self.config = config
        self.net_alone = False
        self.vector_kind: VectorKind = "appearance"
        self._slots = slots
        self._dtype = _DTYPES[precision]
        self._read_ahead: dict[tuple[ImageSet, int], Photo] = {}

    def detect(self, photo: Photo) -> Detection:
        """Find the objects of one photo."""
        found = self._survey(photo)
        if found.is_blank:
            return Detection([], 0.0, "The photo is blank: all of its pixels are the same.")
        needs_slots = not (self.net_alone or found.is_explained)
        candidates = found.candidates
        if needs_slots:
            segments = photo.once(self._slots, lambda: large_things(self.parse(photo)))
            candidates = pool(candidates, segments)
        elif not self.net_alone:
            candidates = doubt_the_faint(candidates, Pyramid.of(photo))
        objects = [instance for instance in candidates if instance.score >= self.min_score]
        if not objects:
            return Detection([], 0.0, "Nothing stands out from the background.")
        if needs_slots:
            reason = "The net does not explain this photo, so slots looked for large things too."
            return Detection(objects, pooled_trust(objects, photo.size), reason)
        doubt = 0.0 if self.net_alone else found.doubt  # a taught net may well ignore the clutter
        return Detection(objects, (1 - doubt) * trust(candidates, self.min_score))

    def _survey(self, photo: Photo) -> Survey:
        """What the net alone makes of a photo."""
        return photo.once(
            self.net, lambda: survey(Reader(self.net, self._dtype, Pyramid.of(photo)))
        )

    def parse(self, photo: Photo) -> Parse:
        """The photo's slots. This fetches the backbone."""
        return self._slots().parse(photo)

    def vectors(self, photo: Photo, objects: Sequence[Instance]) -> Tensor:
        """Unit vectors `(n, C)` of the objects' appearance, or of the backbone's features."""
        if self.vector_kind == "backbone":
            return self.parse(photo).vectors(objects)
        return appearance_vectors(photo.picture, objects)

    def for_photos(self, images: ImageSet) -> Self:
        """The same model, with the backbone's vectors if most of these photos need it anyway."""
        other = copy.copy(self)
        if self.net_alone or not images.repeatable:
            return other
        other._read_ahead = {}
        explained = []
        for index in evenly_spaced(len(images), _VOTERS):
            photo = Photo(images, index)
            with suppress(InputError):  # the export reports it, when its turn comes
                explained.append(self._survey(photo).is_explained)
                other._read_ahead[images, index] = photo
        if explained.count(False) > explained.count(True):
            other.vector_kind = "backbone"
        return other

    def photos(self, images: ImageSet) -> Iterator[Photo]:
        """Each of `images`. Those that `for_photos` has looked at are not read again."""
        for index in range(len(images)):
            yield self._read_ahead.pop((images, index), Photo(images, index))

    def identity(self) -> str | None:
        """A hash of the settings and the weights."""
        settings = repr((self.config, self.net_alone, self.vector_kind, self._dtype))
        weights = self.net.state_dict().values()
        return digest_of(settings, *(tensor.cpu().numpy().tobytes() for tensor in weights))

    def method(self) -> str:
        """How it finds objects."""
        method = (
            "Objects were found at several scales by the U-Net of Unbraid's `psa`, which is "
            "pretrained on generated scenes alone."
        )
        if not self.net_alone:
            method += (
                " Where it did not explain a photo, its objects were pooled with the segments of "
                "Probabilistic Slot Attention (Kori et al. 2024) on frozen DINOv2 features."
            )
        return f"{method} Objects that scored at least {self.min_score:g} were kept."

    def record(self, beside: Path) -> Mapping[str, object]:
        """The settings that `find` takes."""
        config = self.config
        assert config.backbone is not None
        folder = Path(config.backbone)
        settings = {
            "num_slots": config.num_slots,
            "merge_cost": config.merge_cost,
            "image_size": config.image_size,
            "seed": config.seed,
            "backbone": references(folder, beside) if folder.is_dir() else config.backbone,
        }
        return {"find": settings, "vectors": self.vector_kind}


def lazy_slots(
    config: PSAConfig, open_cache: Callable[[], FeatureCache], prior: Prior | None
) -> Callable[[], SlotFinder]:
    """Put off fetching the backbone until a photo needs it.

    Args:
        config: The slots' settings.
        open_cache: Fetches the backbone.
        prior: Its components. None stands for those that ship with the package.
    """

    @functools.cache
    def slots() -> SlotFinder:
        cache = open_cache()
        backbone = backbone_of(cache)
        components = prior or Prior.shipped(backbone.fingerprint)
        if components is None:
            raise InputError(
                f"{backbone.name} has other weights than the backbone that this model expects."
            )
        return SlotFinder(config, cache, components)

    return slots
