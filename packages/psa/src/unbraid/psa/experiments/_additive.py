"""The additive decoder and its twin on two discs: true factors, and an unseen corner."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

import torch
from matplotlib.figure import Figure

from unbraid.psa.config import BLOCK_DECODERS, PRESETS, PSAConfig
from unbraid.psa.recipes.additive._inference import TrainedBlocks
from unbraid.psa.recipes.additive._scores import block_scores
from unbraid.psa.training import train
from unbraid.shared.data import Discs
from unbraid.shared.data.synthetic._discs import DiscLayout
from unbraid.shared.outputs import Outputs
from unbraid.shared.report import Report, Table, new_figure, score_table, to_picture
from unbraid.shared.training import run_rows

OURS = PRESETS["additive"]
PAPER = PRESETS["discs"].replace(
    networks="mlp",
    image_size=16,
    encoder_width=128,
    decoder_width=64,
    steps=3000,
    fade_steps=800,
    batch_size=64,
    learning_rate=3e-3,
    schedule="cosine",
    workers=0,
)

_BLOCKS: Mapping[DiscLayout, tuple[int, int]] = {
    "scalar": (1, 1),
    "independent": (2, 2),
    "dependent": (2, 2),
}
_TRAINING_IMAGES = 4096
_TEST_IMAGES = 4000  # the regression trees that score a block need thousands
_CORNER_IMAGES = 500
_PLOTTED_IMAGES = 600
_SHOWN_IMAGES = 10
_HEADINGS = {
    "latent_matching": "latent matching",
    "initialised": "before training",
    "rmse": "RMSE",
    "mean_rmse": "RMSE, mean image",
    "corner_rmse": "RMSE, corner",
    "drawn_rmse": "RMSE, corner by the decoder alone",
}


def run(outputs: Outputs, base: PSAConfig, seeds: Sequence[int]) -> Table:
    """Train both decoders on each data set from every seed."""
    size = base.image_size
    corner = Discs(_CORNER_IMAGES, "corner", size=size, seed=2)
    rows = {
        f"{layout}, {decoder}": (layout, decoder)
        for layout in _BLOCKS
        for decoder in BLOCK_DECODERS
    }
    first_scalar_models: dict[str, TrainedBlocks] = {}

    def train_and_score(row: str, seed: int, place: Path) -> dict[str, float]:
        layout, decoder = rows[row]
        config = base.replace(decoder=decoder, blocks=_BLOCKS[layout], seed=seed)
        model = train(Discs(_TRAINING_IMAGES, layout, size=size), place, preset=config)
        assert isinstance(model, TrainedBlocks)
        test = Discs(_TEST_IMAGES, layout, size=size, seed=1)
        found = block_scores(model, test)
        scores = {
            **found["model"],
            "mean_rmse": found["mean_image"]["rmse"],
            "initialised": found["initialised"]["latent_matching"],
        }
        if layout == "scalar":
            first_scalar_models.setdefault(decoder, model)
            scores["corner_rmse"] = block_scores(model, corner)["model"]["rmse"]
            scores["drawn_rmse"] = _drawn_error(model, test, corner)
        return scores

    results = run_rows(outputs.folder, rows, seeds, train_and_score)
    medians = {
        row: {name: statistics.median(scores[name] for scores in runs) for name in runs[0]}
        for row, runs in results.items()
    }
    each_seed = {
        f"{row}, seed {seed}": scores
        for row, runs in results.items()
        for seed, scores in zip(seeds, runs, strict=True)
    }

    summary = f"Two discs at {size} px. Pictures are of seed {seeds[0]}."
    report = Report("Additive decoders", summary)
    _add_pictures(report, first_scalar_models, corner)
    table = score_table(medians, _HEADINGS, f"Medians over {len(seeds)} seeds, on new images.")
    report.table("Scores", table)
    report.table("Every seed", score_table(each_seed, _HEADINGS))
    report.publish(outputs, medians | each_seed)
    return table


def _drawn_error(model: TrainedBlocks, seen: Discs, corner: Discs) -> float:
    """The corner's RMSE, with each latent taken from a seen image whose disc is at that height."""
    # This is what the theorem promises. It says nothing of the encoder outside the training data.
    latents = model.latents(seen)
    truth = corner.render(corner.centres)
    height_gaps = (corner.centres[:, None, :, 1] - seen.centres[:, :, 1]).abs()
    nearest = height_gaps.argmin(1)  # for each corner image and disc, a seen image
    errors = []
    for sources in (nearest, nearest.flip(1)):  # either block may hold either disc
        drawn = model.generate(latents.gather(0, sources))
        errors.append(float((drawn - truth).square().mean().sqrt()))
    return min(errors)


def _add_pictures(report: Report, models: Mapping[str, TrainedBlocks], corner: Discs) -> None:
    seen = Discs(_PLOTTED_IMAGES, "scalar", size=corner.size, seed=1)
    report.figure(
        "The latent space of the scalar set",
        _latent_spaces(models, seen, corner),
        "Each disc's height should follow one axis alone. Crosses are the unseen corner.",
    )
    shown = corner.subset(range(_SHOWN_IMAGES))
    pictures = {"truth": torch.stack([shown[index] for index in range(len(shown))])}
    pictures |= {name: model.generate(model.latents(shown)) for name, model in models.items()}
    report.gallery(
        "The unseen corner",
        [""] * len(shown),
        [(name, [to_picture(image) for image in row]) for name, row in pictures.items()],
        "No training image has both discs in its lower half.",
    )


def _latent_spaces(models: Mapping[str, TrainedBlocks], seen: Discs, corner: Discs) -> Figure:
    """A row for each model and a panel for each disc, whose height colours the latents."""
    figure, axes = new_figure(2 * len(models), columns=2, height=3.2)
    panels = iter(axes)
    for name, model in models.items():
        series = [
            ("seen", ".", seen, model.latents(seen)),
            ("corner", "x", corner, model.latents(corner)),
        ]
        for disc, colour in enumerate(("red", "blue")):
            panel = next(panels)
            for label, marker, images, latents in series:
                panel.scatter(
                    latents[:, 0],
                    latents[:, 1],
                    s=12,
                    c=images.centres[:, disc, 1],
                    marker=marker,
                    vmin=0.1,
                    vmax=0.9,
                    linewidths=0.6,
                    label=label,
                )
            panel.set(title=f"{name}, by the {colour} disc's y", xlabel="z₀", ylabel="z₁")
    return figure
