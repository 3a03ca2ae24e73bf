"""Checks of `sepclr` on real data: `python benchmarks/cohorts.py DATA STUDY`.

`splits` trains each table with five split seeds and compares its subtypes, `share` leaves each
cohort out of the choice of `--trained-share`, `nulls` splits real controls in two at random,
`peaks` scores the heat maps of the tiles, and `cells` measures the memory for 100,000 cells.
"""

import itertools
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.cohort import dense
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.data.split import fold_of
from unbraid.sepclr.evaluation import held_out_verdict
from unbraid.sepclr.experiments._cohorts import IMAGES, STUDIES, TABLES, find_cohorts
from unbraid.sepclr.geometry import ControlCentroid, kmeans
from unbraid.sepclr.recipes.cohort import mix_with_start
from unbraid.sepclr.subtyping import assign, define
from unbraid.sepclr.training import train_model_only

SHARES = (0, 0.1, 0.25, 0.5, 0.75, 1)


def splits(data: Path, *names: str) -> None:
    """The number of subtypes under five split seeds, and the least agreement of two assignments."""
    for name, source in find_cohorts(data, {n: TABLES[n] for n in names or TABLES}).items():
        counts = []
        assignments = []
        for seed in range(5):
            with tempfile.TemporaryDirectory() as folder:
                # The subtypes of a table owe nothing to the gradient steps, so one is enough.
                flags = {**TABLES[name].flags, "split_seed": seed, "steps": 1}
                model = train_model_only(source, folder, **flags)
                trained = pd.read_csv(Path(folder, "split.csv"))["part"] == "train"
            cohort = model.read(source)
            placed = assign(model, define(model, cohort, ~trained.to_numpy()), cohort)
            counts.append(len(placed.subtypes))
            assignments.append(placed.labels[cohort.is_target])
        least = min(adjusted_rand_score(*pair) for pair in itertools.combinations(assignments, 2))
        truth = cohort.attributes[TABLES[name].truth].values[cohort.is_target]
        known = adjusted_rand_score(truth, assignments[0])
        print(f"{name}: {counts} subtypes, least ARI {least:.3f}; with the truth {known:.2f}")


def share(data: Path, runs: str) -> None:
    """Mix the folds that `sepclr reproduce cohorts` has left in `runs` again, at each share."""
    table = {}
    for name, source in find_cohorts(data).items():
        study = STUDIES[name]
        scores = []
        cohort = read_cohort(source, Columns(**study.flags))
        truth = cohort.attributes[study.truth].values[cohort.is_target]
        for path in sorted(Path(runs).glob(f"{name}-*/folds/*")):
            model = sepclr.load(path)
            number = int(path.name.partition("-")[0]) - 1
            unseen = fold_of(cohort, 3, model.config.split_seed) == number
            inputs = model.inputs(cohort)
            rows = inputs.batch(range(len(inputs))).double().numpy()
            sides = [rows[side & ~unseen] for side in (~cohort.is_target, cohort.is_target)]
            for value in SHARES:
                mix_with_start(model.model.salient, value, sides)
                codes = model.encode(inputs).salient
                points = ControlCentroid.of(codes[~cohort.is_target]).directions(codes)
                labels = kmeans(points[cohort.is_target], len(set(truth)), 10).labels_
                rows = unseen[cohort.is_target]
                scores.append(adjusted_rand_score(truth[rows], labels[rows]))
        table[name] = np.reshape(scores, (-1, len(SHARES))).mean(0)
    frame = pd.DataFrame(table, SHARES)
    picks = {name: frame.drop(columns=name).mean(axis=1).idxmax() for name in frame}
    print(frame.assign(mean=frame.mean(axis=1)).round(3), picks, sep="\n")
    print(f"Leaving one out: {np.mean([frame[name][pick] for name, pick in picks.items()]):.3f}")


def nulls(data: Path, total: str = "200") -> None:
    """Findings and subtypes among up to 400 of a cohort's controls, split in two by subject."""
    cohorts = {
        n: read_cohort(s, Columns(**STUDIES[n].flags)) for n, s in find_cohorts(data).items()
    }
    controls = [c.subset(np.flatnonzero(~c.is_target)) for c in cohorts.values()]
    controls = [c for c in controls if len(set(c.subjects)) >= 16]
    found = []
    for seed in range(int(total)):
        random = np.random.default_rng(seed)
        cohort = controls[seed % len(controls)]
        names = random.permutation(np.unique(cohort.subjects))[:400]
        table = pd.DataFrame(dense(cohort.samples), columns=cohort.features)
        table = table.assign(
            subject=cohort.subjects, group=np.isin(cohort.subjects, names[::2]) + 0
        )
        table = table[np.isin(cohort.subjects, names)]
        with tempfile.TemporaryDirectory() as folder:
            model = sepclr.train(table, folder, seed=seed, split_seed=seed, score=False)
            read = model.read(table)
            significant = held_out_verdict(model, read)[0].significant
            count = sepclr.subtypes(model, table).k
        found.append((significant, count > 0))
        print(f"{seed + 1} cohorts: findings and subtypes in {np.sum(found, 0)}", flush=True)


def peaks(data: Path, runs: str) -> None:
    """How often a held-out tile's peak is in its defect, after `sepclr reproduce lesions`."""
    hits = []
    areas = []
    source = find_cohorts(data, {"tiles": IMAGES["tiles"]})["tiles"]
    for path in sorted(Path(runs).glob("tiles-*/folds/*")):
        with tempfile.TemporaryDirectory() as folder:
            found = pd.read_csv(sepclr.heatmaps(path, source, folder) / "patients.csv")
        split = pd.read_csv(path / "split.csv")
        for row in found[found.id.isin(split.id[split.part == "held_out"])].itertuples():
            name = Path(row.id.replace("tiles/", "tiles_masks/")).with_suffix(".png")
            mask = np.asarray(Image.open(source.parent / name).convert("L")) > 0
            hits.append(mask[row.y, row.x])
            areas.append(mask.mean())
    print(f"In the defect: {np.mean(hits):.3f} of {len(hits)}. Chance: {np.mean(areas):.3f}")


def cells(_: Path) -> None:
    """Generated counts, of which a twentieth are not zero."""
    random = np.random.default_rng(0)
    rows = 100_000
    genes = 20_000
    stored = 1000
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := Path(folder, "cells.h5ad"), "w") as file:
            matrix = file.create_group("X")
            group = np.arange(rows) % 2
            matrix.attrs.update({"encoding-type": "csr_matrix", "shape": (rows, genes)})
            places = 20 * np.arange(stored, dtype="i4") + random.integers(
                20, size=(rows, stored), dtype="i4"
            )
            counts = random.integers(1, 5, (rows, stored), dtype="u1")
            counts[1::4, :50] *= 8
            counts[3::4, 50:100] *= 8
            matrix["data"] = counts.ravel().astype("f4")
            matrix["indices"] = places.ravel()
            matrix["indptr"] = stored * np.arange(rows + 1)
            for name, size, more in (("obs", rows, {"group": group}), ("var", genes, {})):
                frame = file.create_group(name)
                frame.attrs.update({"_index": "names", "column-order": list(more)})
                frame.update({"names": np.arange(size).astype("S"), **more})
        del places, counts
        start = time.perf_counter()
        subprocess.run(
            [sys.executable, "-m", "unbraid.sepclr", "train", path, "--out", f"{folder}/run"],
            check=True,
        )
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6
    print(f"{time.perf_counter() - start:.0f} s, and at most {peak:.1f} GB")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    studies = {study.__name__: study for study in (splits, share, nulls, peaks, cells)}
    studies[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
