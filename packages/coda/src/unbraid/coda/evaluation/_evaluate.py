"""Scoring a model beside its baselines."""

import os
import shutil
from pathlib import Path
from typing import Any

from unbraid.coda.evaluation._generation import add_quality, draws_quickly, embedder
from unbraid.coda.evaluation._report import write_report
from unbraid.coda.inference import load
from unbraid.coda.recipes.diffusion import TrainedCODA
from unbraid.shared import discovery
from unbraid.shared.discovery import Evaluation
from unbraid.shared.encoders import fingerprint
from unbraid.shared.errors import InputError, Limits, reporting_warnings, warn
from unbraid.shared.metrics import SegmentationProtocol
from unbraid.shared.outputs import Outputs
from unbraid.shared.processes import on_main, together
from unbraid.shared.progress import log
from unbraid.shared.report import write_json
from unbraid.shared.storage import digest_of, inside, make_folder
from unbraid.shared.training import Run, output_folder

# How many pictures are drawn by default.
_CUDA_SAMPLES = 5000
_OTHER_SAMPLES = 100
_TRUSTED_SAMPLES = 2048  # with fewer than Inception has features, the covariance is singular
_DRAWN = ".drawn"


@together()
@reporting_warnings()
def evaluate(
    run: TrainedCODA | str | os.PathLike[str],
    data: Any,
    out: str | os.PathLike[str] | Run | None = None,
    *,
    protocol: SegmentationProtocol = "standard",
    samples: int | None = None,
    split: str | None = None,
    labels: str | os.PathLike[str] | None = None,
    background_labels: int | None = None,
    skip_bad: bool = False,
    max_pixels: int = Limits.max_pixels,
    max_annotation_mb: int = Limits.max_annotation_mb,
    overwrite: bool = False,
) -> Evaluation:
    """Score masks, property prediction and drawn pictures on the validation part of `data`.

    Args:
        run: A trained model, or its folder.
        data: A path in a known layout, an array or tensor of images, or a torch data set.
        out: A folder for `metrics.json` and `report.html`.
        protocol: `standard` scores the whole frame, and `coda` a centre crop.
        samples: How many images are drawn again for FID and KID: by default up to 5,000 on a GPU,
            100 for a small pipeline on a CPU, and otherwise 0. With 0, no diffusion weights are
            loaded.
        split: A part of the data, by name.
        labels: A folder with a label PNG for each photo of `data`.
        background_labels: How many of the first labels of array masks are background. By default
            the run's.
        skip_bad: Go on without files that cannot be read.
        max_pixels: Refuse an image with more pixels than this.
        max_annotation_mb: Refuse a file of annotations of more megabytes than this.
        overwrite: Replace files that have been changed, or that Unbraid did not write.

    Returns:
        The scores beside the baselines, and any warnings.
    """
    if samples is not None and (samples < 0 or samples == 1):
        raise InputError(f"--samples cannot be {samples}: give 0, or 2 or more.")
    model = run if isinstance(run, TrainedCODA) else load(run)
    checked, notes = discovery.open_for_scoring(
        data,
        model.run,
        model.config,
        skip_bad=skip_bad,
        split=split,
        label_folder=labels,
        background_labels=background_labels,
        limits=Limits(max_pixels=max_pixels, max_annotation_mb=max_annotation_mb),
    )
    images = checked.images
    asked = samples
    samples = _samples(model, samples)
    features = None
    try:
        features = embedder(model.device) if samples else None
    except InputError as error:
        if asked is not None:
            raise InputError(f"{error} Leave --samples out.") from error
        notes.append(str(error))
        warn(notes[-1])
    outputs = None if out is None else output_folder(out, "eval", overwrite)

    earlier = model.before_training()
    result = discovery.evaluate(
        model, images, protocol=protocol, earlier=earlier, seed=model.config.seed
    )
    if images.has_truth:
        discovery.add_properties(result, {"model": model, **earlier}, images)
    count = min(samples, len(images))
    if features and count > 1:
        work = None
        if outputs is not None:  # drawing may take hours
            _keep_scores(outputs, result)
            settings = checked.fingerprint, count, protocol, features[0]
            work = _work_folder(outputs.folder, model, settings)
        add_quality(result, model, images, count, features, work)
        if count < _TRUSTED_SAMPLES:
            notes.append(
                f"The Fréchet distance of {count} pictures is far too high to set beside "
                "a published one. The kernel distance has no such bias."
            )
    if outputs is not None:
        summary = f"Evaluated on {images.origin}."
        write_report(model, result, outputs, summary, notes, checked.skipped, draw=samples > 0)
        on_main(shutil.rmtree)(outputs.folder / _DRAWN, ignore_errors=True)
    return result


@on_main
def _keep_scores(outputs: Outputs, result: Evaluation) -> None:
    with outputs.writing() as stage:
        write_json(stage / "metrics.json", result.scores)
    log.info(f"The scores of the masks are in {outputs.folder / 'metrics.json'}.")


def _work_folder(folder: Path, model: TrainedCODA, settings: object) -> Path:
    """Where the features of drawn pictures wait, so that the same command can go on from them."""
    key = repr((settings, model.config, fingerprint(model.model.encoder), model.batch_size))
    return make_folder(inside(folder, f"{_DRAWN}/{digest_of(key)[:16]}"))


def _samples(model: TrainedCODA, asked: int | None) -> int:
    """How many pictures to draw. If any, the pipeline is loaded now, and not after the masks."""
    try:
        if asked is None and not draws_quickly(model):
            log.info("No pictures are drawn, since that is slow on a CPU. --samples N asks for it.")
            return 0
        if asked != 0:
            _ = model.decoder
    except InputError as error:
        raise InputError(f"{error} Or pass --samples 0, to score the masks alone.") from error
    usual = _CUDA_SAMPLES if model.device.type == "cuda" else _OTHER_SAMPLES
    return usual if asked is None else asked
