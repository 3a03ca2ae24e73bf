import gc
import json
import shutil

import diffusers
import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from unbraid import coda
from unbraid.coda.cli import main
from unbraid.coda.evaluation import _generation
from unbraid.coda.experiments import _demo
from unbraid.coda.experiments._removal import judge, single_slot_score
from unbraid.coda.pretrained import miniature as _miniature
from unbraid.coda.recipes.diffusion import Objective
from unbraid.shared import InputError
from unbraid.shared.data import Resize, Scenes
from unbraid.shared.discovery import Objects
from unbraid.shared.discovery.scoring._properties import property_scores
from unbraid.shared.encoders import Backbone, FeatureCache


@pytest.fixture(scope="module")
def run(tmp_path_factory, quick):
    folder = tmp_path_factory.mktemp("coda") / "run"
    coda.train(Scenes(8), folder, **quick)
    return folder


@pytest.mark.usefixtures("no_report")
def test_a_step_runs_no_frozen_encoder(photo_folder, tmp_path, quick, tiny_dinov2, monkeypatch):
    calls, steps, plain = [], [], Objective.forward
    for kind, method in ((Backbone, "forward"), (diffusers.AutoencoderKL, "encode")):
        before = getattr(kind, method)
        monkeypatch.setattr(kind, method, lambda *a, f=before: calls.append(1) or f(*a))

    def forward(self, *arguments):
        if not steps:
            gc.collect()
            assert not [o for o in gc.get_objects() if type(o) is transformers.CLIPTextModel]
        steps.append(len(calls))
        return plain(self, *arguments)

    monkeypatch.setattr(Objective, "forward", forward)
    settings = quick | {"backbone": tiny_dinov2, "image_size": 28, "flip": True}
    coda.train(photo_folder, tmp_path / "a", **settings)
    # Each photo and its mirror image, through each network. One step is a rehearsal.
    assert steps == [12 * 2 * 2] * 3
    calls.clear()
    coda.train(photo_folder, tmp_path / "b", **settings)
    assert steps[3:] == [0, 0, 0]


@pytest.mark.usefixtures("no_report")
def test_resuming_across_the_warm_up_gives_the_same_weights(tmp_path, quick):
    settings = quick | {"schedule": "constant", "contrastive_warmup": 2, "steps": 4}
    whole = coda.train(Scenes(8), tmp_path / "a", **settings).run.weights()
    coda.train(Scenes(8), tmp_path / "b", **settings | {"steps": 1})
    parts = coda.train(Scenes(8), tmp_path / "b", **settings).run.weights()
    torch.testing.assert_close(parts, whole, atol=0, rtol=0)


@pytest.mark.usefixtures("no_report")
def test_a_loaded_run_draws_what_the_trained_one_does_whatever_the_batch(tmp_path, quick):
    trained = coda.train(Scenes(8), tmp_path, **quick | {"learning_rate": 0.05})
    slots = torch.stack([found.slots for found in trained.segment(Scenes(3, seed=5))])
    together = trained.generate(slots, draw=torch.arange(3))
    alone = coda.load(tmp_path).generate(slots[2:], draw=2)
    torch.testing.assert_close(alone[0], together[2], atol=1e-4, rtol=0)


def test_edits_hand_the_decoder_the_chosen_slots(run, monkeypatch, tmp_path):
    model, asked = coda.load(run), []
    model.config, plain = model.config.replace(outline=False), model.generate
    monkeypatch.setattr(model, "generate", lambda *a, **k: asked.append(a) or plain(*a, **k))
    photo, other = Scenes(2, size=40)[0][:, :20], Scenes(2)[1]
    ours, theirs = (model.segment(image[None])[0] for image in (photo, other))
    slot, brought = int(ours.labels[3, 35]), int(theirs.labels[9, 2])

    result = model.edit(photo, tmp_path / "a.png", remove=[(35, 3)], other=other, bring=["2,9"])
    (slots, keep), visible = asked[0], [k in ours.labels for k in range(4)]
    assert torch.equal(slots[1], torch.cat([ours.slots, theirs.slots]))
    assert keep[0].tolist() == visible + [False] * 4
    assert keep[1].tolist() == [visible[k] and k != slot for k in range(4)] + [
        k == brought for k in range(4)
    ]
    assert result.edited.size == (256, 128)
    assert Image.open(tmp_path / "a.png").width > 4 * 256
    model.edit(photo, keep=[slot])
    assert asked[1][1].tolist() == [visible, [k == slot for k in range(4)]]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--remove 61,0", "the pixel 61,0 is outside"),
        ("--keep 4", "there is no slot 4"),
        ("--remove cat", "neither a slot"),
        ("--remove 0 --keep 1", "Give one of them"),
        ("--bring 0", "--bring and --other go together"),
        ("--sampling-steps 1000", "must be below"),
    ],
)
def test_a_wrong_edit_gets_a_message(run, photo_folder, tmp_path, capsys, flags, message):
    words = ["edit", str(run), str(photo_folder / "1.png"), "--out", str(tmp_path / "a.png")]
    assert main([*words, *flags.split()]) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "a.png").exists()


@pytest.mark.parametrize("fetched", [True, False])
def test_eval_names_its_distances_by_their_features(
    run, tmp_path, tiny_dinov2, monkeypatch, fetched
):
    def inception(device):
        if not fetched:
            raise InputError("No network.")
        return lambda pictures: pictures.mean((2, 3))

    monkeypatch.setattr(_generation, "inception", inception)
    monkeypatch.setattr(_generation, "_STAND_IN", tiny_dinov2)
    Scenes(6, seed=1).save(tmp_path / "test.npz")
    assert main(["eval", str(run), str(tmp_path / "test.npz"), "--out", str(tmp_path / "e")]) == 0
    scores = json.loads((tmp_path / "e/metrics.json").read_text())
    names = ("fid", "kid") if fetched else ("fd_dinov2", "kd_dinov2")
    expected = {f"{name}_{task}" for name in names for task in ("reconstruction", "composition")}
    assert set(scores["model"]) == expected | {
        "f1",
        "fg_ari",
        "mbo",
        "miou",
        "segments",
        "ap50",
        "pq",
        "relative_count_error",
        "area_ratio",
        "ar",
        "corloc",
    }
    page = (tmp_path / "e/report.html").read_text()
    assert all(title in page for title in ("Masks", "generated alone", "registers absorb"))


class Oracle:
    """Finds the true masks, in reverse order, with slots that hold `describe(factors)`."""

    num_slots, view, cache = 6, Resize(32, 32), FeatureCache(None)

    def __init__(self, scenes, describe):
        self.scenes, self.describe = (scenes.scene(i) for i in range(len(scenes))), describe

    def find(self, inputs):
        _, mask, factors = next(self.scenes)
        slots = torch.zeros(6, 5)
        slots[1 : len(factors) + 1] = self.describe(torch.from_numpy(factors))
        return Objects(torch.eye(6)[mask.astype(int)].movedim(-1, 0).flip(0), slots.flip(0))


def test_properties_are_read_from_slots_that_hold_them_and_not_from_noise():
    scenes = Scenes(80)
    finders = {
        "model": Oracle(scenes, lambda f: torch.cat([f[:, :2], torch.eye(3)[f[:, 3].long()]], 1)),
        "noise": Oracle(scenes, lambda f: torch.randn(len(f), 5)),
    }
    scores = property_scores(finders, scenes)
    assert min(scores["model"].values()) > 0.9
    assert scores["noise"] == pytest.approx(scores["chance"], abs=0.12)
    assert scores["chance"] == {"category_accuracy": 1 / 3, "position_r2": 0, "box_r2": 0}


def test_the_judge_of_removals_is_not_fooled():
    scene = Scenes(9, objects=(2, 2), seed=3).scene(0)
    image, mask = torch.from_numpy(scene.image).movedim(-1, 0) / 255, torch.from_numpy(scene.mask)
    ground = image[:, mask == 0][:, :1, None].expand(3, 32, 32)
    without = image.where(mask != 1, ground)
    assert judge(scene, 1, without) == (True, True)
    assert judge(scene, 1, image) == (False, True)
    assert judge(scene, 1, ground) == (True, False)
    assert judge(
        scene, 1, without.where((mask != 1).roll(16, 0) | (mask == 2), image.roll(16, 1))
    ) == (False, True)


def test_the_demo_keeps_its_miniature_and_the_ablation_switches_parts_off(tmp_path, monkeypatch):
    monkeypatch.setenv("UNBRAID_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(_miniature, "RECIPE", _miniature.Recipe(32, 2, 2))
    monkeypatch.setattr(_demo, "_TRAINING_SCENES", 8)
    monkeypatch.setattr(_demo, "_TEST_SCENES", 2)
    flags = [
        "--steps",
        "1",
        "--sampling-steps",
        "1",
        "--batch-size",
        "2",
        "--contrastive-warmup",
        "0",
    ]
    assert main(["demo", "--out", str(tmp_path / "demo"), *flags]) == 0
    monkeypatch.delattr(_miniature, "_pretrain")
    monkeypatch.setattr(coda.training, "write_training_report", lambda *_: None)
    assert main(["reproduce", "ablation", "--out", str(tmp_path / "a"), *flags]) == 0
    rows = json.loads((tmp_path / "a/metrics.json").read_text())
    assert sum("single_slot" in scores for scores in rows.values()) == 5
    assert {"initialised", "kmeans"} <= rows.keys()
    none = coda.load(tmp_path / "a/none/seed-0")
    assert (len(none.model.registers), none.config.contrastive_weight) == (0, 0)
    assert not any(name.startswith("denoiser") for name in none.run.weights())

    shutil.rmtree(tmp_path / "cache")
    moved = (tmp_path / "demo").rename(tmp_path / "moved")
    assert np.array(coda.load(moved).edit(moved / "scene-0.png", remove=[(0, 0)]).edited).std() > 0
    further = coda.train(Scenes(4), tmp_path / "further", init=moved, steps=1, batch_size=2)
    assert (further.run.path / "pipeline/model_index.json").exists()


def test_the_most_decided_restart_is_kept_and_twins_become_one(run, monkeypatch):
    model = coda.load(run, restarts=2, merge_cosine=0.5)
    twins = torch.tensor([[0.6, 0.6, 0, 0], [0.4, 0.4, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]])
    masks, slots = torch.stack([torch.full((4, 4), 0.25), twins])[:, :, None], torch.randn(2, 4, 24)
    monkeypatch.setattr(model.model.encoder, "forward", lambda *_: (slots, masks))
    found = model.find(torch.zeros(3, 16, 16))
    assert torch.equal(found.slots, slots[1])
    assert found.masks[:, 0].tolist() == [[1, 1, 0, 0], [0, 0, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1]]


def test_a_single_slot_passes_only_if_it_draws_its_own_object_alone(run, monkeypatch):
    model, scenes, scene = (
        coda.load(run),
        Scenes(1, objects=(3, 3)),
        Scenes(1, objects=(3, 3)).scene(0),
    )
    labels = torch.from_numpy(scene.mask).long()
    masks = torch.nn.functional.one_hot(labels).movedim(-1, 0).float()
    monkeypatch.setattr(model, "find", lambda _: Objects(masks, torch.arange(4.0)[:, None]))
    photo, ground = scenes.pixels(0) / 255, scenes.pixels(0)[:, labels == 0][:, :1, None] / 255
    for leaks, expected in ((False, 1), (True, 0)):
        monkeypatch.setattr(
            model,
            "generate",
            lambda slots, leaks=leaks, **_: torch.where(
                (labels == slots[..., None]) | leaks, photo, ground
            ),
        )
        assert single_slot_score(model, scenes) == expected


def test_on_photos_a_slots_picture_is_matched_to_its_own_part(run, monkeypatch):
    model, scenes = coda.load(run), Scenes(1, size=16, objects=(3, 3))
    labels, photo = scenes.truth(0).instances, scenes.pixels(0) / 255
    masks = torch.nn.functional.one_hot(labels).movedim(-1, 0).float()
    monkeypatch.setattr(model, "find", lambda _: Objects(masks, torch.arange(4.0)[:, None]))
    monkeypatch.setattr(_generation, "embedder", lambda _: (None, lambda x: (x - 0.5).flatten(1)))
    for shift, expected in ((0, 1), (1, 0)):
        monkeypatch.setattr(
            model,
            "generate",
            lambda s, shift=shift, **_: torch.where(
                labels == (s[..., None] + shift) % 4, photo, 0.5
            ),
        )
        found = _generation.single_slot_scores(model, scenes, 1)
        assert found == {"single_slot": expected, "single_slot_chance": 0.25}
