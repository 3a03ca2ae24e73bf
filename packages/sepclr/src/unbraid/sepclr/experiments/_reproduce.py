"""The paper's experiments, as tables of runs."""

import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from unbraid.sepclr.config import PRESETS, SepCLRConfig
from unbraid.sepclr.evaluation import held_out_scores
from unbraid.sepclr.experiments._cohorts import IMAGES, MORE_TABLES, STUDIES, compare_methods
from unbraid.sepclr.experiments._digits import digits_on_cifar
from unbraid.sepclr.experiments._sprites import ATTRIBUTES, sprites_on_digits
from unbraid.sepclr.experiments._statistics import check_statistics
from unbraid.sepclr.experiments._subtypes import compare_rules
from unbraid.sepclr.training import train, train_model_only
from unbraid.shared.config import choose
from unbraid.shared.errors import InputError, reporting_warnings
from unbraid.shared.processes import together
from unbraid.shared.report import Table, summarise_seeds
from unbraid.shared.training import check_seeds, output_folder, run_rows

Changes = Mapping[str, Any]


class _Experiment(NamedTuple):
    data: Callable[[Path], Mapping[str, Any]]
    columns: Changes
    presets: Mapping[str, SepCLRConfig]
    studies: Mapping[str, Mapping[str, Changes]]
    """Each study's rows, as changes to the preset."""
    headings: Mapping[str, str]
    published: Mapping[str, Sequence[float]]


_NO_KJEM = {"independence": "none"}
_PLAIN = {"encoder": "plain", "projector_width": 0, "weight_decay": 0}
_SEPVAE = _PLAIN | {
    "objective": "sepvae",
    "widths": (16, 32, 256),
    "view_size": 16,
    "common_dim": 16,
    "learning_rate": 3e-3,
}
_SHORTER = {"batch_size": 64, "warmup_steps": 20, "schedule": "cosine", "workers": 0}
_OURS = {
    "projector_width": 0,
    "borrow": 0.7,
    "weight_decay": 0.2,
    "independence_weight": 20,
    "salient_weight": 10,
    "infoless_weight": 100,
    "crop_area": 0.4,
    "flip": False,
}
_FROZEN_ROW = "frozen common encoder"
_FROZEN = {"frozen_common": True, "removal_steps": 1500, "backbone_size": 112, "common_dim": 192}
_BOUNDS = {
    f"{bound} {direction}": {"independence": bound, "direction": direction}
    for bound in ("club", "vub", "l1out")
    for direction in ("c-to-s", "s-to-c", "both")
}
_DIGITS_CPU = PRESETS["photos-cpu"].replace(
    view_size=24, common_dim=64, flip=False, steps=5000, validate_every=500
)
_DIGITS = _Experiment(
    digits_on_cifar,
    {"background": 0, "probe": "digit", "covariates": "object", "split_column": "part"},
    {
        "cpu": _DIGITS_CPU,
        "short": _DIGITS_CPU.replace(steps=500),
        "fine-tune": _DIGITS_CPU.replace(
            view_size=32, batch_size=64, steps=240, warmup_steps=20, learning_rate=1e-3
        ),
        "small": PRESETS["digits-on-cifar"].replace(
            encoder="conv",
            widths=(16, 32, 32, 32, 64, 64, 64),
            strides=(2, 2, 1, 1, 2, 1, 1),
            steps=6000,
            learning_rate=5e-3,
            validate_every=1000,
            **_SHORTER,
        ),
        "paper": PRESETS["digits-on-cifar"],
    },
    {
        "main": {"model": {}, "no k-JEM": _NO_KJEM, "SepVAE": _SEPVAE},
        "sepvae": {"SepVAE": _SEPVAE},
        "frozen": dict.fromkeys(("model", _FROZEN_ROW), _FROZEN),
        "pretrained": {
            "pretrained ResNet-18": {
                "encoder": "resnet18",
                "pretrained": "timm/resnet18.a1_in1k",
                "small_stem": False,
            }
        },
        "ablation": {
            "model": {},
            "no common term": {"common_weight": 0},
            "no salient term": {"salient_weight": 0},
            "no infoless": {"infoless_weight": 0},
            "no k-JEM": _NO_KJEM,
            "our additions": _OURS,
        },
        "independence": {
            "model": {},
            "no k-JEM": _NO_KJEM,
            **{name: {"objective": name} for name in ("simclr", "simclr-supcon")},
            **{name: {"independence": name} for name in ("kmi", "mmd", "tc")},
            **_BOUNDS,
        },
    },
    {
        "digit_from_salient": "digit from s",
        "digit_from_common": "digit from c",
        "object_from_salient": "object from s",
        "object_from_common": "object from c",
        "delta": "δ",
    },
    {
        "published": (0.962, 0.110, 0.104, 0.732, 32.0),
        "published, no k-JEM": (0.956, 0.944, 0.090, 0.420, 145.8),
        "published, conv encoder": (0.756, 0.288, 0.162, 0.526, 96.8),
        "published, SepVAE": (0.906, 0.178, 0.106, 0.366, 81.2),
    },
)
_SPRITES_PAPER = PRESETS["digits-on-cifar"].replace(
    widths=(512, 256, 128, 64, 32, 128),
    batch_size=1024,
    image_size=64,
    view_size=None,
    scale_attributes=False,
    **_PLAIN,
)
_SPRITES_SMALL = _SPRITES_PAPER.replace(
    widths=(16, 32, 32, 128),
    batch_norm=True,  # without it, the MIG collapses in a long run
    background_share=0.25,  # the pair term learns only from targets
    image_size=32,
    view_size=16,
    crop_area=0.6,
    flip=False,
    jitter=0,
    grey=0,
    steps=15_000,
    learning_rate=4e-3,
    validate_every=2000,
    **_SHORTER,
)
_SPRITES = _Experiment(
    sprites_on_digits,
    {"background": 0, "attributes": ATTRIBUTES, "split_column": "part"},
    {"cpu": _SPRITES_SMALL, "small": _SPRITES_SMALL, "paper": _SPRITES_PAPER},
    {"main": {"model": {}, "our anchor term": {"anchor_weight": 1000, "scale_attributes": True}}},
    {"mig": "mean MIG", **{f"mig_{name}": name for name in ATTRIBUTES}},
    {"published": (0.831,)},
)
_USUAL_PRESET = {
    "main": "cpu",
    "frozen": "cpu",
    "sepvae": "cpu",
    "pretrained": "fine-tune",
    "ablation": "small",
    "independence": "short",
}
_COHORTS = {"cohorts": STUDIES, "more-tables": MORE_TABLES, "lesions": IMAGES}
_EXPERIMENTS = {"digits-on-cifar": _DIGITS, "sprites-on-digits": _SPRITES}


@together()
@reporting_warnings()
def reproduce(
    name: str,
    out: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str],
    study: str = "main",
    seeds: Sequence[int] = (0,),
    preset: str | None = None,
    **settings: Any,
) -> Table:
    """Run one of the paper's experiments. The same call again goes on where it stopped.

    Args:
        name: `digits-on-cifar`, `sprites-on-digits`; or `cohorts`, `more-tables`, `lesions`,
            `subtypes` or `statistics`, which are our own.
        out: A folder for the runs, `metrics.json` and `report.html`.
        data: The folder of the data set.
        study: Which rows to train.
        seeds: One run is trained from each.
        preset: `paper`, or one of the CPU budgets `small`, which keeps its model, and `cpu`,
            `short` and `fine-tune`. Each study has its usual one.
        **settings: Fields of the config that replace the preset's.

    Returns:
        The table of scores.
    """
    if name in _EXPERIMENTS:
        return _paper_experiment(name, out, Path(data), study, seeds, preset, settings)
    folder = Path(data).expanduser()
    choose("NAME", name, dict.fromkeys([*_EXPERIMENTS, *_COHORTS, "subtypes", "statistics"]))
    if name == "subtypes" and (set(settings) - {"overwrite"} or len(seeds) > 1):
        raise InputError("reproduce subtypes trains no model, and takes no settings or seeds.")
    if name in _COHORTS:
        check_seeds(PRESETS["cohort"], seeds, settings, [])
    outputs = output_folder(out, name, settings.get("overwrite", False))
    if name == "subtypes":
        return compare_rules(outputs, folder)
    if name == "statistics":
        return check_statistics(outputs, folder, settings)
    return compare_methods(outputs, folder, _COHORTS[name], seeds, settings)


def _paper_experiment(
    name: str,
    out: str | os.PathLike[str],
    data: Path,
    study: str,
    seeds: Sequence[int],
    preset: str | None,
    settings: Changes,
) -> Table:
    """Train each row of a study from each seed, and tabulate them beside the published figures."""
    experiment = _EXPERIMENTS[name]
    rows = choose("--study", study, experiment.studies)
    preset = preset or _USUAL_PRESET[study]
    base = choose("--preset", preset, experiment.presets)
    check_seeds(base, seeds, settings, [name for row in rows.values() for name in row])
    arrays = experiment.data(data)
    outputs = output_folder(out, f"{name} {study} {preset}", settings.get("overwrite", False))

    starts: list[dict[str, float]] = []

    def run(row: str, seed: int, place: Path) -> dict[str, float]:
        options = {**experiment.columns, **settings, **rows[row], "seed": seed}
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*repeat another's data")  # photos are reused
            if study == "frozen":  # one run has both common codes
                place = outputs.folder / "model" / place.name
            has_report = row == "model" and study == "main"
            model = (train if has_report else train_model_only)(
                arrays, place, preset=base, **options
            )
            if row != _FROZEN_ROW:
                model.frozen = None
            cohort = model.read(arrays)
            if row == next(iter(rows)):
                starts.append(held_out_scores(model.initialised(), cohort))
            scores = model.evaluation.scores["model"] if model.evaluation else None
            return scores or held_out_scores(model, cohort)

    results = run_rows(outputs.folder, rows, seeds, run) | {"initialised": starts}
    published = {
        row: dict(zip(experiment.headings, values, strict=False))
        for row, values in experiment.published.items()
    }
    title = f"{name}: {study} study, {preset} preset"
    return summarise_seeds(outputs, title, results, experiment.headings, published)
