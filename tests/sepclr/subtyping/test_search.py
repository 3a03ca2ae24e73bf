"""How many subtypes are found in clouds whose truth is known."""

import numpy as np
import pytest
from sklearn.metrics import adjusted_rand_score

from unbraid.sepclr.data.cohort import Attribute
from unbraid.sepclr.subtyping import Sample, Search
from unbraid.sepclr.subtyping._borders import UNIFORM_SEPARATION, Borders


def search(controls, patients, repeats=1, **confounders):
    vectors = np.vstack([controls, patients])
    everyone = np.ones(len(vectors), bool)
    is_target = np.arange(len(vectors)) >= len(controls)
    columns = {
        name: Attribute(np.r_[values[: len(controls)], values], everyone, True, False)
        for name, values in confounders.items()
    }
    subjects = np.arange(len(vectors)) // repeats
    return Search(Sample(vectors, is_target, subjects, everyone, False, columns))


@pytest.fixture
def noise():
    random = np.random.default_rng(0)
    return lambda rows, features=8: random.normal(size=(rows, features))


@pytest.mark.parametrize(("shape", "halves"), [("normal", 2.647), ("uniform", UNIFORM_SEPARATION)])
def test_the_halves_of_a_cloud_are_as_far_apart_as_theory_says(shape, halves):
    line = getattr(np.random.default_rng(0), shape)(size=(20_000, 1))
    labels = (line[:, 0] > np.median(line)).astype(int)
    borders = Borders.between(line, labels, np.arange(20_000), line / 2, 2)
    assert borders.separation[0, 1] == pytest.approx(halves, rel=0.02)
    assert borders.control_gap[0, 1] == pytest.approx(0.5, rel=0.02)


@pytest.mark.parametrize("shape", ["normal", "uniform", "lognormal"])
def test_a_continuum_is_no_subtype(noise, shape):
    patients = noise(400, 3)
    patients[:, 0] = 30 * getattr(np.random.default_rng(0), shape)(size=400)
    assert search(noise(400, 3), patients).choose() is None


@pytest.mark.parametrize("count", [2, 13])
def test_far_apart_clouds_are_counted(noise, count):
    centres = 20 * np.eye(8)[:2] + 30 if count == 2 else 6 * noise(count)
    partition = search(noise(99), centres.repeat(20, 0) + noise(20 * count)).chosen()
    assert [group.verdict for group in partition.groups] == ["sure"] * count


@pytest.mark.parametrize("seed", range(4))
def test_one_clear_subtype_leaves_the_rest_undivided(seed):
    random = np.random.default_rng(seed)
    controls, patients = random.normal(size=(2, 300, 8))
    patients = patients * [3, 1, 1, 1, 1, 1, 1, 1] + [9, 4, 0, 0, 0, 0, 0, 0]
    patients[:45, 5] += 14
    labels = search(controls, patients).choose().labels(patients)
    assert adjusted_rand_score(np.arange(300) < 45, labels == labels[0]) > 0.95
    assert np.bincount(labels[45:]).max() > 0.95 * 255


def test_clusters_that_the_controls_have_too_are_no_subtypes(noise):
    planes = 8 * np.eye(8)[np.arange(300) % 3]
    found = search(planes + noise(300), planes + noise(300) + 3 * np.eye(8)[7])
    assert found.choose() is None
    assert max(one.separated for one in found.evidence()) >= 3


def test_sites_within_subtypes_are_joined(noise):
    kind, site = np.arange(200) % 2, np.arange(200) // 2 % 2
    patients = noise(200) + 9 * np.eye(8)[kind] + 9 * np.eye(8)[4 + site]
    assert search(noise(200), patients).choose().groups.max() == 3
    found = search(noise(200), patients, site=site.astype(str))
    assert adjusted_rand_score(kind, found.choose().labels(patients)) == 1
    assert found.confounders() == ["site"]


def test_repeats_of_a_few_subjects_are_no_subtypes(noise):
    controls, patients = (
        one.repeat(15, 0) + 0.1 * noise(300) for one in (noise(20), 3 * noise(20))
    )
    assert search(controls, patients + 3, repeats=15).choose() is None


@pytest.mark.parametrize(("apart", "low", "high"), [(0, 0.5, 0.85), (6, 0.99, 1)])
def test_confidence_is_how_often_a_refit_agrees(noise, apart, low, high):
    patients = noise(200) + 2 * np.eye(8)[7] + apart * np.eye(8)[np.arange(200) % 2]
    found = search(noise(200), patients)
    partition = found.judge(found.cut(2), has_subtypes=bool(apart))
    assert low < partition.confidence(patients).mean() <= high
    assert {group.is_subtype for group in partition.groups} == {bool(apart)}


@pytest.mark.parametrize("controls_have_planes", [True, False])
def test_slice_planes_that_show_in_the_salient_patches_are_no_subtypes(noise, controls_have_planes):
    plane = np.arange(200) % 2
    controls, patients = noise(200), noise(200)
    patients[:, :2] += 9 * np.eye(2)[plane]  # only patients have salient patches
    patients[:, 4] += 6 * plane  # the second half is the look of the whole image
    if controls_have_planes:
        controls[:, 4] += 6 * plane
    sample = search(controls, patients).sample.of_pooled_patches()
    assert (Search(sample).choose() is None) == controls_have_planes
