"""What a model sees of an image, computed once and kept on disk."""

import functools
import hashlib
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional
from torch.utils.data import Dataset

from unbraid.shared.cache import cache_folder, make_room, touch, writing_cache
from unbraid.shared.data import ArrayImages, ImageSet, Resize, ResizeVolume, evenly_spaced
from unbraid.shared.encoders._backbone import Backbone
from unbraid.shared.encoders._vit import FeatureKind
from unbraid.shared.errors import InputError
from unbraid.shared.processes import distributed_map
from unbraid.shared.progress import log, track
from unbraid.shared.storage import atomic

_View = Resize | ResizeVolume
_Key = tuple[int, int, _View]
"""The identity of a set of images, an index into it, and a view."""

_NOTABLE_BYTES = 10**9  # the user is told of a cache that is larger
_HELD_ELEMENTS = 1 << 26  # 128 MB of float16
_SAMPLED = 40  # images that show how much of a data set is cached already
_GPU_BATCH = 32
_MOST_THREADS = 16
_RECIPE = 2  # raise this when decoding or resizing changes its results


class FeatureCache:
    """Frozen features of images, or without a backbone their resized pixels.

    There is one memory-mapped float16 file per image and view, named by a hash of the image's
    content, the backbone's weights and the view. A changed file therefore gets a new entry, and a
    moved one keeps its old. In float32 or on a CPU the backbone sees one image at a time, so a
    result never depends on the other images; on a GPU it may, by rounding. With `grid`, its
    features are averaged onto that many cells a side.
    """

    on_disk = True
    """Without it, whatever is asked for is computed there and then."""

    def __init__(self, backbone: Backbone | None, grid: int | None = None) -> None:
        self.backbone = backbone
        self.grid = grid
        self.batch_size = 1
        self._ready: dict[_Key, Tensor] = {}

    @property
    def maker(self) -> str | None:
        """Text that changes with the backbone's features; None without a backbone."""
        return None if self.backbone is None else self.backbone.recipe

    def match_precision(self, record: Mapping[str, Any] | None, precision: str = "fp32") -> None:
        """Give the features of any run with this `config.json`, in `fp32`, `bf16` or `fp16`."""
        if self.backbone is None:
            return
        if record is not None:
            self.backbone.match(record["backbones"]["features"])
        self.backbone.lower(precision)
        if precision != "fp32" and self.backbone.mean.is_cuda:
            self.batch_size = _GPU_BATCH

    @classmethod
    def of(
        cls, backbone: str | None, device: torch.device, kinds: Sequence[FeatureKind] = ("tokens",)
    ) -> "FeatureCache":
        """For a backbone by its hub id or folder, which this fetches; or with None, for pixels."""
        return cls(None if backbone is None else Backbone(backbone, kinds).to(device))

    def compute(self, pixels: Tensor, view: _View) -> Tensor:
        """`(C, h, w)` for one image, with the cache's rounding but without touching the disk."""
        return self._encode(view(pixels)[None])[0].float()

    def _encode(self, views: Tensor) -> Tensor:
        if self.backbone is not None:
            views = self.backbone(views.to(self.backbone.mean.device))
            if self.grid is not None:
                views = functional.adaptive_avg_pool2d(views, self.grid)
        return views.half().cpu()

    def get(
        self,
        images: ImageSet,
        index: int,
        view: _View,
        pixels: Tensor | None = None,
        *,
        keep: bool = True,
    ) -> Tensor:
        """`(C, h, w)` for one image, whose `pixels` may be at hand. Only files' are kept."""
        if not (images.encoded and self.on_disk and keep):
            return self._take_or_compute(images, index, view, pixels)
        return _read(self._entry(images, index, view, pixels))

    def _take_or_compute(
        self, images: ImageSet, index: int, view: _View, pixels: Tensor | None
    ) -> Tensor:
        ready = self._ready.pop((id(images), index, view), None)
        if ready is not None:
            return ready.float()
        return self.compute(images.pixels(index) if pixels is None else pixels, view)

    def ahead(
        self, images: ImageSet, indices: Sequence[int], views: Sequence[_View]
    ) -> Iterator[int]:
        """Yield `indices`, each once its batch has been through the backbone, for `get` to find.

        Threads decode the next batch meanwhile. An image that cannot be read is left for `get`.
        """
        if self.batch_size == 1 or not (images.encoded or images.repeatable):
            yield from indices
            return

        size = self.batch_size
        batches = [indices[start : start + size] for start in range(0, len(indices), size)]
        prepare = functools.partial(self._prepare, images, views)
        images.reading()  # before the threads would each fit it
        with ThreadPoolExecutor(min(os.cpu_count() or 1, _MOST_THREADS)) as pool:
            read = pool.map if images.encoded else map
            coming = read(prepare, batches[0] if batches else ())
            try:
                for batch, following in zip(batches, [*batches[1:], ()], strict=False):
                    prepared = {key: view for found in coming for key, view in found.items()}
                    coming = read(prepare, following)
                    self._ready = self._encode_all(prepared)
                    yield from batch
            finally:
                self._ready = {}

    def _prepare(self, images: ImageSet, views: Sequence[_View], index: int) -> dict[_Key, Tensor]:
        """Those views of an image that the disk lacks."""
        with suppress(InputError):
            if images.encoded and self.on_disk:
                views = [view for view in views if not self._place(images, index, view)[0].exists()]
            if views:
                pixels = images.pixels(index)
                return {(id(images), index, view): view(pixels) for view in views}
        return {}

    def _encode_all(self, views: Mapping[_Key, Tensor]) -> dict[_Key, Tensor]:
        """Views of one size go through the backbone together."""
        encoded: dict[_Key, Tensor] = {}
        for shape in dict.fromkeys(view.shape for view in views.values()):
            alike = {key: view for key, view in views.items() if view.shape == shape}
            features = self._encode(torch.stack(list(alike.values())))
            encoded.update(zip(alike, features, strict=True))
        return encoded

    def fill(self, images: ImageSet, views: Sequence[_View]) -> "Features":
        """Compute whatever is missing. Item `i * len(views) + v` is view v of image i."""
        if not self.on_disk:
            return _Computed(self, images, views)
        if self.maker is None and not images.encoded:
            computed = _Computed(self, images, views)
            return _held_if_small(computed) if images.repeatable else computed
        folder = cache_folder("features")
        title = "Resizing" if self.maker is None else "Computing features"

        def compute(indices: Sequence[int]) -> list[np.typing.NDArray[np.bytes_]]:
            keys = np.empty((len(indices), len(views)), "S64")
            ready = track(self.ahead(images, indices, views), title, len(indices))
            for row, index in zip(keys, ready, strict=True):
                row[:] = [self._entry(images, index, view).stem for view in views]
                if index == 0:
                    self._reserve(images, views, _path(folder, row[0].decode()).stat().st_size)
            return [keys.ravel()]

        keys = np.concatenate(distributed_map(compute, range(len(images))))
        return _held_if_small(_Stored(folder, keys))

    def _reserve(self, images: ImageSet, views: Sequence[_View], size: int) -> None:
        """Make room for all, at `size` bytes each. Some of them show how many are there already."""
        whole = size * len(images) * len(views)
        some = evenly_spaced(len(images), _SAMPLED)[1:] if whole > _NOTABLE_BYTES else []
        present = [self._place(images, index, views[0])[0].exists() for index in some]
        touch()
        cached_share = np.mean(present) if present else 0
        make_room(whole, whole * (1 - cached_share), "Pass --no-cache, or fewer images")
        if some:
            log.info(f"This data's cache takes {whole / 1e9:.1f} GB in {cache_folder()}.")

    def _place(self, images: ImageSet, index: int, view: _View) -> tuple[Path, Tensor | None]:
        """Where an entry belongs, and its pixels if they had to be read for that."""
        recipe = f"{_RECIPE}{self.maker or 'pixels'}{self.grid or ''}{view}"
        # A data set may give other pixels each time, so what is hashed must be what is encoded.
        if images.encoded:
            pixels = None
            digest = images.digest(index)
            recipe += str(images.reading())
        else:
            pixels = images.pixels(index)
            digest = ArrayImages([pixels]).digest(0)
        key = hashlib.sha256(recipe.encode() + digest).hexdigest()
        return _path(cache_folder("features"), key), pixels

    def _entry(
        self, images: ImageSet, index: int, view: _View, pixels: Tensor | None = None
    ) -> Path:
        path, hashed = self._place(images, index, view)
        try:
            touch(path)
            np.load(path, mmap_mode="r")
        except (OSError, ValueError, EOFError):  # absent, or cut short
            made = self._take_or_compute(images, index, view, pixels if hashed is None else hashed)
            array = made.movedim(0, -1).half().contiguous()
            with writing_cache(path.parent.parent):
                path.parent.mkdir(exist_ok=True)
                with atomic(path, durable=False) as scratch:
                    np.save(scratch, array.numpy())
        return path


class Features(Dataset[Tensor], ABC):
    """Float `(C, h, w)` tensors, each read when it is asked for."""

    @abstractmethod
    def __len__(self) -> int: ...

    def batch(self, indices: Sequence[int]) -> Tensor:
        """`(B, C, h, w)`, with channels last in memory."""
        return torch.stack([self[i].movedim(0, -1) for i in indices]).movedim(-1, 1)


class _Stored(Features):
    def __init__(self, folder: Path, keys: np.typing.NDArray[np.bytes_]) -> None:
        self.folder = folder
        self.keys = keys

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, index: int) -> Tensor:
        return _read(_path(self.folder, self.keys[index].decode()))

    def batch(self, indices: Sequence[int]) -> Tensor:
        """All entries have one shape, so each file's end is read straight into its place."""
        halves = np.empty((len(indices), *self.shape), np.half)
        for row, key in zip(halves, self.keys[list(indices)], strict=True):
            with _path(self.folder, key.decode()).open("rb", buffering=0) as file:
                file.seek(-row.nbytes, os.SEEK_END)
                file.readinto(row.data)
        return torch.from_numpy(halves).float().movedim(-1, 1)

    @functools.cached_property
    def shape(self) -> tuple[int, ...]:
        return tuple(self[0].movedim(0, -1).shape)


class _Computed(Features):
    def __init__(self, cache: FeatureCache, images: ImageSet, views: Sequence[_View]) -> None:
        self.cache = cache
        self.images = images
        self.views = views

    def __len__(self) -> int:
        return len(self.images) * len(self.views)

    def __getitem__(self, index: int) -> Tensor:
        image, view = divmod(index, len(self.views))
        return self.cache.compute(self.images.pixels(image), self.views[view])


class _Held(Features):
    def __init__(self, features: Features) -> None:
        self.values = torch.empty(
            len(features), *features[0].movedim(0, -1).shape, dtype=torch.half
        )
        for index, row in enumerate(self.values):
            row.copy_(features[index].movedim(0, -1))

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: int) -> Tensor:
        return self.values[index].float().movedim(-1, 0)

    def batch(self, indices: Sequence[int]) -> Tensor:
        return self.values.index_select(0, torch.as_tensor(indices)).float().movedim(-1, 1)


def _held_if_small(features: Features) -> Features:
    """In memory, if that takes at most 128 MB: a small model steps faster than files open."""
    small = len(features) > 0 and len(features) * features[0].numel() <= _HELD_ELEMENTS
    return _Held(features) if small else features


def _path(folder: Path, key: str) -> Path:
    return folder / key[:2] / f"{key}.npy"


def _read(path: Path) -> Tensor:
    return torch.from_numpy(np.load(path, mmap_mode="c")).float().movedim(-1, 0)
