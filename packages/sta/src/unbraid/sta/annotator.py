"""What every trained model of sta can do."""

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from unbraid.shared.data import Decoding
from unbraid.shared.errors import InputError, warn
from unbraid.shared.training import Run
from unbraid.sta.annotations import Annotation, check_tables, write_tables
from unbraid.sta.config import STAConfig
from unbraid.sta.results import Evaluation

__all__ = ["Annotator"]


class Annotator(ABC):
    """A run that says when each of its fields is on."""

    follows = False
    """Whether its annotations are of single animals."""

    def __init__(self, run: Run, config: STAConfig) -> None:
        self.run, self.config = run, config
        with run.reading():
            self.fps = float(run.record["preprocessing"]["fps"])
            self.aspect = float(run.record["preprocessing"]["aspect"])
            self.clip_steps = int(run.record["preprocessing"]["clip_steps"])
            self._timed = bool(run.record["preprocessing"]["timed"])
        self.evaluation: Evaluation | None = None
        """The held-out scores, if `train` has just computed them."""

    @abstractmethod
    def read(self, videos: Any, **reading: Any) -> Any:
        """`videos` as this model takes them."""

    @abstractmethod
    def annotations(self, read: Any) -> Iterator[Annotation]:
        """Annotate what `read` has returned, one video or animal at a time."""

    def annotate(self, videos: Any, **reading: Any) -> list[Annotation]:
        """Find which fields are on, and how fast, in each pair of frames.

        Args:
            videos: A path, an array or a data set; or what `read` has returned.
            **reading: Those of `read`.

        Returns:
            One for each video; or of a run that follows, for each animal of each video.
        """
        return list(self.annotations(self.read(videos, **reading)))

    def export(self, videos: Any, out: str | os.PathLike[str], **reading: Any) -> tuple[Path, Path]:
        """Write a row per frame pair and field to the table `out`, and the bouts beside it.

        Args:
            videos: A path, an array or a data set; or what `read` has returned.
            out: A .csv, .tsv or .xlsx file.
            **reading: Those of `read`.

        Returns:
            The paths of both tables. A project for BORIS lies beside them.
        """
        check_tables(path := Path(out).expanduser())
        read = self.read(videos, **reading)
        return write_tables(path, self.annotations(read), followed=self.follows, origin=read.origin)

    def decoding(self, frame_rate: float | None = None) -> Decoding:
        """How new footage is read.

        Args:
            frame_rate: Any that was given for it.

        Returns:
            The run's brightness, and whether a rate overrides the files' own.
        """
        return Decoding.of(self.run.record, frame_rate is not None)

    def _check_timing(self, read: Any) -> None:
        if self._timed and not read.timed:
            warn(
                f"The frames of {read.origin} have no timestamps, and are taken to be "
                f"{self.fps:g} a second, as in training. If they are not, give --frame-rate."
            )

    def _moves(
        self, fields: int | Sequence[int] | None, speed: float | Sequence[float], steps: int
    ) -> Tensor:
        count = self.config.fields
        chosen = np.arange(count) if fields is None else np.ravel(fields)
        speeds = np.ravel(speed).astype(np.float32)
        if not len(chosen) or len({*chosen.tolist()} & {*range(count)}) < len(chosen):
            raise InputError(f"--fields: name one or more of 0 to {count - 1}, each once.")
        if len(speeds) not in {1, len(chosen)} or not np.isfinite(speeds).all():
            raise InputError(f"--speed: give one number, or one for each of {len(chosen)} fields.")
        if steps < 1:
            raise InputError(f"--steps cannot be {steps}: it should be at least 1.")
        rows = torch.eye(count)[chosen.tolist()] * torch.from_numpy(speeds)[:, None]
        rows = rows if fields is None else rows.sum(0, keepdim=True)
        return rows[:, None, :, None].expand(-1, steps, -1, -1)
