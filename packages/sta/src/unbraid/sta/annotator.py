"""What every trained model of sta can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, TypedDict, Unpack

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.errors import InputError
from unbraid.shared.training import Run
from unbraid.sta.annotations import Annotation
from unbraid.sta.config import STAConfig, VideoReading
from unbraid.sta.data.reading import reading_settings
from unbraid.sta.exports import Recordings, annotation_outputs, write_tables
from unbraid.sta.following import ReadingSettings
from unbraid.sta.results import Evaluation

Part = Literal["both", "potential", "rotational"]

UNFAMILIAR = "unlike the training footage"
"""The reason of a row whose recording the model cannot be trusted on."""


class ReadingOptions(TypedDict, total=False):
    """The keywords for reading new recordings: the fields of `VideoReading`."""

    frame_rate: float | None
    animals: int | None
    up: str | None
    skip_bad: bool
    max_pixels: int
    max_cells: int
    overwrite: bool


class Annotator(ABC):
    """A run that says when each of its fields is on.

    Attributes:
        run: Its folder.
        config: Its settings.
        fps: The rate at which it samples recordings.
        aspect: The width of its training frames over their height.
        clip_steps: The frame pairs in a training clip.
        names: What its fields are called, if they have been named or taught.
        evaluation: The held-out scores, if `train` has just computed them.
    """

    def __init__(self, run: Run, config: STAConfig) -> None:
        self.run = run
        self.config = config
        with run.reading():
            self.fps = float(run.record["preprocessing"]["fps"])
            self.aspect = float(run.record["preprocessing"]["aspect"])
            self.clip_steps = int(run.record["preprocessing"]["clip_steps"])
        self.names: Sequence[str] = ()
        self.evaluation: Evaluation | None = None

    @abstractmethod
    def read(
        self, videos: object, *, once: bool = False, **reading: Unpack[ReadingOptions]
    ) -> Recordings:
        """Read `videos` as this model takes them. What has been read is returned as it is."""

    @abstractmethod
    def annotations(self, videos: object) -> Iterator[Annotation]:
        """Annotate one video or animal at a time."""

    @abstractmethod
    def method_sentence(self) -> str:
        """How it annotates, for a paragraph of methods."""

    def field_names(self) -> Sequence[str]:
        """The name of each field, or else its number."""
        return self.names or [f"field {k}" for k in range(self.config.fields)]

    def reading_settings(self, reading: VideoReading) -> ReadingSettings:
        """How new recordings are read: as in training, but for what `reading` says."""
        return reading_settings(
            self.config,
            self.run.record,
            frame_rate=reading.frame_rate,
            animals=reading.animals,
            up=reading.up,
            skip_bad=reading.skip_bad,
            limits=reading.limits(),
        )

    def annotate(self, videos: object, **reading: Unpack[ReadingOptions]) -> list[Annotation]:
        """Find which fields are on, and how fast, in each pair of frames.

        Args:
            videos: A path, an array or a data set; or what `read` has returned.
            **reading: Those of `read`.

        Returns:
            One for each video; or of a run that follows, for each animal of each video.
        """
        return list(self.annotations(self.read(videos, once=True, **reading)))

    def export(
        self, videos: object, out: str | os.PathLike[str], **reading: Unpack[ReadingOptions]
    ) -> tuple[Path, Path]:
        """Write a row per frame pair and field to the table `out`, and the bouts beside it.

        Args:
            videos: A path, an array or a data set; or what `read` has returned.
            out: A .csv, .tsv, .xlsx or .parquet file.
            **reading: Those of `read`. With `overwrite`, it replaces files that have been changed,
                or that Unbraid did not write.

        Returns:
            The paths of both tables. A project for BORIS lies beside them.
        """
        outputs = annotation_outputs(out, videos, reading.get("overwrite", False))
        recordings = self.read(videos, once=True, **reading)
        names = list(dict.fromkeys(self.field_names()))
        write_tables(outputs, recordings, self.annotations(recordings), names, bool(self.names))
        return outputs.path, outputs.folder / outputs.names[1]

    def _moves(
        self, fields: int | Sequence[int] | None, speed: float | Sequence[float], steps: int
    ) -> Tensor:
        """The speeds `(films, steps, K)` of a traversal: `fields` together, or else each alone."""
        count = len(self.field_names())
        chosen = list(range(count)) if fields is None else np.ravel(fields).tolist()
        speeds = np.ravel(speed).astype(np.float32)
        if not chosen or len(set(chosen) & set(range(count))) < len(chosen):
            raise InputError(f"--fields: name one or more of 0 to {count - 1}, each once.")
        if len(speeds) not in {1, len(chosen)} or not np.isfinite(speeds).all():
            raise InputError(f"--speed: give one number, or one for each of {len(chosen)} fields.")
        if steps < 1:
            raise InputError(f"--steps cannot be {steps}: it should be at least 1.")
        films = torch.eye(count)[chosen] * torch.from_numpy(speeds)[:, None]
        if fields is not None:
            films = films.sum(0, keepdim=True)
        return films[:, None].expand(-1, steps, -1)
