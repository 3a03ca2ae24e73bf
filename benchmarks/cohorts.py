"""Checks of `sepclr` on real data: `python benchmarks/cohorts.py DATA STUDY`.

`share` leaves each cohort out of the choice of `--trained-share`, `nulls` splits real controls in
two at random, and `cells` measures the memory for 100,000 cells by 20,000 genes. `count`
leaves each table out of the rule for k, and `peaks` scores the heat maps of the tiles.
"""

import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import h5py
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import adjusted_rand_score

from unbraid import sepclr
from unbraid.sepclr.config import Columns
from unbraid.sepclr.data.features import dense
from unbraid.sepclr.data.reading import read_cohort
from unbraid.sepclr.data.split import fold_of, probe_split
from unbraid.sepclr.evaluation._probing import finding
from unbraid.sepclr.experiments._cohorts import IMAGES, MORE_TABLES, STUDIES, find_cohorts
from unbraid.sepclr.recipes.cohort import mix_with_start
from unbraid.sepclr.results import best_evidence
from unbraid.sepclr.subtyping import Reference

SHARES = (0, 0.1, 0.25, 0.5, 0.75, 1)


def share(data: Path, runs: str) -> None:
    """Mix the folds that `sepclr reproduce cohorts` has left in `runs` again, at each share."""
    table = {}
    for name, source in find_cohorts(data).items():
        study, scores = STUDIES[name], []
        cohort = read_cohort(source, Columns(**study.flags))
        truth = cohort.attributes[study.truth].values[cohort.is_target]
        for path in sorted(Path(runs).glob(f"{name}-*/folds/*")):
            model, number = sepclr.load(path), int(path.name.partition("-")[0]) - 1
            unseen, inputs = (
                fold_of(cohort, 3, model.config.split_seed) == number,
                model.inputs(cohort),
            )
            rows = inputs.batch(range(len(inputs))).double().numpy()
            sides = [rows[side & ~unseen] for side in (~cohort.is_target, cohort.is_target)]
            for value in SHARES:
                mix_with_start(model.model.salient, value, sides)
                reference = Reference.of(model.encode(inputs).salient, cohort, unseen, rigid=True)
                labels, rows = reference.labels(len(set(truth)), 0), unseen[cohort.is_target]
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
    controls, found = [c for c in controls if len(set(c.subjects)) >= 16], []
    for seed in range(int(total)):
        random, cohort = np.random.default_rng(seed), controls[seed % len(controls)]
        names = random.permutation(np.unique(cohort.subjects))[:400]
        table = pd.DataFrame(dense(cohort.samples), columns=cohort.features)
        table = table.assign(
            subject=cohort.subjects, group=np.isin(cohort.subjects, names[::2]) + 0
        )
        table = table[np.isin(cohort.subjects, names)]
        with tempfile.TemporaryDirectory() as folder:
            model = sepclr.train(table, folder, seed=seed, split_seed=seed, score=False)
            read = model.read(table)
            split = probe_split(model.run, read, seed, False)
        salient = model.encode(model.inputs(read)).salient
        significant = finding(salient, read, split).significant
        reference = Reference.of(salient, read, split.test, rigid=True)
        found.append(
            (significant, significant and any(e.believable for e in reference.evidence(0)))
        )
        print(f"{seed + 1} cohorts: findings and subtypes in {np.sum(found, 0)}", flush=True)


def count(data: Path) -> None:
    """The ARI at the chosen k, by the cosine under which two clusters are of different kinds."""
    cosines, table, chosen = (0.5, 0.6, 0.7, 0.8, 1.01), {}, {}
    studies = STUDIES | MORE_TABLES
    for name, source in find_cohorts(data, studies).items():
        with tempfile.TemporaryDirectory() as folder:
            model = sepclr.train(source, folder, score=False, **studies[name].flags)
            cohort = model.read(source)
        codes, everyone = model.encode(model.inputs(cohort)).salient, np.ones(len(cohort), bool)
        reference = Reference.of(codes, cohort, everyone, rigid=True)
        truth, counts = cohort.attributes[studies[name].truth].values[cohort.is_target], []
        for cosine in cosines:
            with mock.patch("unbraid.sepclr.clusters._SAME_KIND", cosine):
                counts.append(best_evidence(reference.evidence(0)).k)
        table[name] = [adjusted_rand_score(truth, reference.labels(k, 0)) for k in counts]
        chosen[f"{name} ({len(set(truth))})"] = counts
    frame = pd.DataFrame(table, cosines)
    picks = {name: frame.drop(columns=name).mean(axis=1).idxmax() for name in frame}
    print(pd.DataFrame(chosen, cosines).to_string(), frame.mean(axis=1).round(3), sep="\n")
    print(f"Leaving one out: {np.mean([frame[name][pick] for name, pick in picks.items()]):.3f}")


def peaks(data: Path, runs: str) -> None:
    """How often a held-out tile's peak is in its defect, after `sepclr reproduce lesions`."""
    hits, areas, source = [], [], find_cohorts(data, {"tiles": IMAGES["tiles"]})["tiles"]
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
    random, rows, genes, stored = np.random.default_rng(0), 100_000, 20_000, 1000
    with tempfile.TemporaryDirectory() as folder:
        with h5py.File(path := Path(folder, "cells.h5ad"), "w") as file:
            matrix, group = file.create_group("X"), np.arange(rows) % 2
            matrix.attrs.update({"encoding-type": "csr_matrix", "shape": (rows, genes)})
            places = 20 * np.arange(stored, dtype="i4") + random.integers(
                20, size=(rows, stored), dtype="i4"
            )
            counts = random.integers(1, 5, (rows, stored), dtype="u1")
            counts[1::4, :50] *= 8
            counts[3::4, 50:100] *= 8
            matrix["data"], matrix["indices"] = counts.ravel().astype("f4"), places.ravel()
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
    studies = {study.__name__: study for study in (share, nulls, count, peaks, cells)}
    studies[sys.argv[2]](Path(sys.argv[1]), *sys.argv[3:])
