"""What a run learns about its data before its model sees any."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.sepclr.data.cohort import Cohort, Flags, Kind, Schema
from unbraid.sepclr.data.intensity import Window, blank_images, fit_window
from unbraid.sepclr.data.scaling import Scaling, doubts, other_units, unusable_rows, with_equal_gaps
from unbraid.sepclr.data.suspects import outliers
from unbraid.shared.data import ImageReading, ImageSet, kept_reading
from unbraid.shared.processes import on_main
from unbraid.shared.training import Run, write_tensors

_FILE = "preprocessing.safetensors"
_MOST_NAMED = 5  # features


@dataclass(frozen=True)
class Preprocessing:
    """What was learned from the training rows.

    Attributes:
        kind: Of the data.
        schema: How the cohort was read.
        features: Their names, for a table.
        fill: Each feature's median as it was given, to notice other units by. It may be empty.
        scale: Its standard deviation, likewise.
        arrays: For a table, its `scaling`.
        window: For volumes with a common unit, the values that become 0 and 1.
    """

    kind: Kind
    schema: Schema
    features: list[str] = field(default_factory=list)
    fill: list[float] = field(default_factory=list)
    scale: list[float] = field(default_factory=list)
    arrays: Scaling | None = None
    window: Window | None = None

    @classmethod
    def fit(
        cls, cohort: Cohort, training: Flags, transform: str, reduce: bool = True
    ) -> "Preprocessing":
        """Look at the training rows alone. The last two arguments are those of `Scaling.fit`."""
        if isinstance(cohort.samples, ImageSet):
            return cls(cohort.kind, cohort.schema, window=fit_window(cohort, training))
        scaling = Scaling.fit(cohort, training, transform, reduce)
        fitted = cls("table", cohort.schema, cohort.features, arrays=scaling)
        if scaling.library or len(scaling.kept) < len(cohort.features):
            return fitted
        rows = scaling.measured(cohort.samples[training])
        rows[np.apply_along_axis(outliers, 0, rows)] = np.nan
        rows[:, np.isnan(rows).all(0)] = 0
        medians = np.nanmedian(rows, 0).tolist()
        spreads = np.nanstd(rows, 0).tolist()
        for place in other_units(cohort, medians, spreads):
            spreads[place] = 0.0  # the cohort itself mixes two units here, so neither is unusual
        return replace(fitted, fill=medians, scale=spreads)

    @classmethod
    def load(cls, run: Run) -> "Preprocessing":
        """What `record` and `save` wrote."""
        with run.reading():
            saved = run.record["preprocessing"]
            schema = Schema(**saved["schema"], reading=trained_reading(run))
            window = saved["window"] and Window(*saved["window"])
            loaded = cls(
                saved["kind"],
                schema,
                saved["features"],
                saved["fill"],
                saved["scale"],
                window=window,
            )
        if loaded.kind != "table":
            return loaded
        arrays = {name: tensor.numpy() for name, tensor in run.tensors(_FILE).items()}
        return replace(loaded, arrays=Scaling(**arrays, design=saved["design"]))

    @property
    def scaling(self) -> Scaling:
        """That of a table."""
        assert self.arrays is not None
        return self.arrays

    def record(self) -> dict[str, object]:
        """Its part of `config.json`."""
        schema = asdict(self.schema)
        return {
            "kind": self.kind,
            "features": self.features,
            "fill": self.fill,
            "scale": self.scale,
            "window": self.window,
            "reading": schema.pop("reading"),
            "schema": schema,
            "design": self.arrays.design if self.arrays else {},
        }

    @on_main
    def save(self, folder: Path) -> None:
        """Write the arrays, which are too large for `config.json`."""
        if self.arrays is not None:
            arrays = self.arrays.arrays()
            tensors = {name: torch.tensor(array.copy()) for name, array in arrays.items()}
            write_tensors(folder / _FILE, tensors, {})

    def other_adjusters(self, other: "Preprocessing") -> list[str]:
        """The columns of `--adjust` whose categories, mean or spread differ in `other`."""
        own = self.arrays.design if self.arrays else {}
        theirs = other.arrays.design if other.arrays else {}
        # NumPy prints eight digits, so a sum that was taken in another order counts as the same.
        return [name for name in own if str(np.array(own[name])) != str(np.array(theirs.get(name)))]

    def repairs(self, cohort: Cohort) -> dict[str, NDArray[np.intp]]:
        """Those of `Scaling.repairs`. Images have none."""
        return {} if self.arrays is None else self.arrays.repairs(cohort)

    def with_equal_gaps(self, cohort: Cohort) -> Cohort:
        """The cohort to score. It is another only if its gaps or its depth follow the group."""
        return cohort if self.arrays is None else with_equal_gaps(self.arrays, cohort)

    def unusable(self, cohort: Cohort) -> NDArray[np.str_]:
        """Why each row `(M,)` gives no evidence, such as that it has no values; or else `""`."""
        if self.arrays is not None:
            reasons = unusable_rows(self.arrays, cohort)
        else:
            blank = blank_images(cohort.samples)
            controls = ~cohort.is_target
            if 2 * (blank & controls).sum() > controls.sum():  # then that is what controls are like
                blank = blank & cohort.is_target
            reasons = np.where(blank, "the image is blank", "").astype(object)
        if mismatch := next(self._mismatches(cohort), None):
            reasons[reasons == ""] = mismatch
        return reasons.astype(str)

    def doubts(self, cohort: Cohort) -> Iterator[str]:
        """How data differs from the training rows in more than its content."""
        if cohort.kind != self.kind:
            return
        if self.arrays is not None:
            yield from doubts(self.arrays, cohort)
        for mismatch in self._mismatches(cohort):
            yield f"{mismatch}. No row gets a subtype, and codes are not to be trusted."

    def _mismatches(self, cohort: Cohort) -> Iterator[str]:
        """What puts every row of a cohort beyond what the run knows."""
        if {self.schema.colour, cohort.schema.colour} == {True, False}:
            then, now = ("in colour", "grey") if self.schema.colour else ("grey", "in colour")
            yield f"The run was trained on images that are {then}, and these are {now}"
        if self.window is not None and not self.window.suits(cohort):
            yield "The run keeps the volumes' absolute intensity, and these are in other units"
        for place in other_units(cohort, self.fill, self.scale)[:_MOST_NAMED]:
            yield (
                f"{self.features[place]} is about {np.nanmedian(cohort.samples[:, place]):.3g} "
                f"here, and was about {self.fill[place]:.3g} in training, so it is not in the "
                "same units"
            )


def trained_reading(run: Run) -> ImageReading | None:
    """How a run reads images. One of a table reads none."""
    return None if run.record["preprocessing"]["kind"] == "table" else kept_reading(run.record)


def describe_missing(cohort: Cohort) -> str | None:
    """How many cells were imputed, and where."""
    if not isinstance(cohort.samples, np.ndarray):
        return None
    missing = np.isnan(cohort.samples)
    counts = missing.sum(0)
    if not counts.any():
        return None
    worst = [place for place in np.argsort(-counts, kind="stable")[:_MOST_NAMED] if counts[place]]
    sides = [side for side in (~cohort.is_target, cohort.is_target) if side.any()]
    shares = " and ".join(f"{missing[side].mean():.1%}" for side in sides)
    where = "background and target cells" if len(sides) == 2 else "cells"
    return (
        f"{counts.sum()} missing value(s) in {np.count_nonzero(counts)} feature(s) were imputed "
        f"with the training rows' medians ({shares} of {where}). Most are in "
        f"{', '.join(f'{cohort.features[place]} ({counts[place]})' for place in worst)}."
    )
