"""How well an object's category, position and box can be read from its slot."""

import warnings
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from unbraid.shared.data import GroundTruthMasks, ImageSet, evenly_spaced
from unbraid.shared.discovery._finder import Finder, to_labels
from unbraid.shared.discovery.scoring._results import Evaluation
from unbraid.shared.metrics import linear_probe, one_thread
from unbraid.shared.processes import on_main
from unbraid.shared.progress import track

# More images would slow the probes, and hardly move their scores.
_MOST_IMAGES = 5000
# With fewer objects on either side of the split, a probe's score is noise.
_LEAST_OBJECTS = 20
_TEST_SHARE = 0.3
_PROPERTIES = ("category", "position", "box")

_Properties = Mapping[str, NDArray[np.generic]]


class _Pair(NamedTuple):
    """A true object and the slot that matches it."""

    slot: NDArray[np.float32]
    properties: _Properties
    is_test: bool


def add_properties(result: Evaluation, finders: Mapping[str, Finder], images: ImageSet) -> None:
    """Add `property_scores` to an evaluation."""
    result.add(
        "Properties",
        property_scores(finders, images),
        {"category_accuracy": "category", "position_r2": "position R²", "box_r2": "box R²"},
        "Read from the slot that matches each object, on 30% of the videos or images, by probes "
        "fitted on the rest. The category's score is balanced accuracy.",
    )


@on_main
def property_scores(finders: Mapping[str, Finder], images: ImageSet) -> dict[str, dict[str, float]]:
    """Each finder's probes and a row `chance`, or nothing if there are too few objects.

    Slots are matched to objects by their masks. The probes are fitted on some videos or images,
    and scored on the others.
    """
    indices = evenly_spaced(len(images), _MOST_IMAGES)
    groups = sorted({images.group(index) for index in indices})
    order = np.random.default_rng(0).permutation(len(groups))
    tested = {groups[place] for place in order[: round(_TEST_SHARE * len(groups))]}
    distinct = {id(finder): finder for finder in finders.values()}
    pairs: dict[int, list[_Pair]] = {key: [] for key in distinct}
    for index in track(indices, "Matching slots", len(indices)):
        truth = images.truth(index)
        if truth.instances is None:
            continue
        known = images.properties(index)
        is_test = images.group(index) in tested
        for key, finder in distinct.items():
            masks, slots = finder.find(finder.cache.get(images, index, finder.view))
            for label, slot in _match(truth.instances, masks):
                properties = _describe(label, truth, known)
                pairs[key].append(_Pair(slots[slot].cpu().numpy(), properties, is_test))
    with one_thread():
        probes = {key: _probe(found) for key, found in pairs.items()}
    scores: dict[str, dict[str, float]] = defaultdict(dict)
    for row, finder in finders.items():
        for name, (score, chance) in probes[id(finder)].items():
            scores[row][name] = score
            scores["chance"][name] = chance
    return scores


def _match(instances: Tensor, masks: Tensor) -> list[tuple[int, int]]:
    """Pairs of a true label and a slot, one to one, with the largest total IoU."""
    from scipy.optimize import linear_sum_assignment

    count = len(masks)
    found = to_labels(masks, instances.shape).cpu()
    size = (int(instances.max()) + 1) * count
    both = (instances * count + found).flatten().bincount(minlength=size).view(-1, count)
    iou = both / (both.sum(0) + both.sum(1, keepdim=True) - both).clamp_min(1)
    pairs = zip(*linear_sum_assignment(iou[1:], maximize=True), strict=True)
    return [(int(row) + 1, int(slot)) for row, slot in pairs if iou[row + 1, slot] > 0]


def _describe(label: int, truth: GroundTruthMasks, known: _Properties) -> _Properties:
    """An object's properties as the data gives them, and otherwise as its mask does."""
    assert truth.instances is not None
    mask = truth.instances == label
    places = (mask.nonzero() + 0.5) / torch.tensor(mask.shape)
    properties = {
        "position": places.mean(0).numpy(),
        "box": torch.cat([places.amin(0), places.amax(0)]).numpy(),
    }
    if truth.classes is not None:
        properties["category"] = truth.classes[mask].mode().values.numpy()
    if "shape" in known:
        known = {"category": known["shape"], **known}
    for name in _PROPERTIES:
        if name in known and label <= len(known[name]):
            properties[name] = known[name][label - 1]
    return properties


def _probe(pairs: list[_Pair]) -> dict[str, tuple[float, float]]:
    """The score and the chance level of each property that all objects have."""
    from sklearn.preprocessing import StandardScaler

    slots = np.array([pair.slot for pair in pairs])
    test = np.array([pair.is_test for pair in pairs], bool)
    if min(test.sum(), (~test).sum()) < _LEAST_OBJECTS:
        return {}
    scores = {}
    for name in _PROPERTIES:
        known = [pair.properties[name] for pair in pairs if name in pair.properties]
        if len(known) != len(slots) or len({np.shape(value) for value in known}) > 1:
            continue
        values = np.array(known).reshape(len(slots), -1)
        if name != "category":
            standardised = StandardScaler().fit_transform(values)
            scores[f"{name}_r2"] = (_regress(slots, standardised, test), 0.0)
        elif probe := linear_probe(slots[~test], values[~test, 0], slots[test], values[test, 0]):
            scores["category_accuracy"] = (probe.score, probe.chance)
    return scores


def _regress(
    slots: NDArray[np.float32], values: NDArray[np.float64], test: NDArray[np.bool_]
) -> float:
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.metrics import r2_score
    from sklearn.neural_network import MLPRegressor
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    network = MLPRegressor(hidden_layer_sizes=(256,), alpha=0.1, max_iter=300, random_state=0)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        fitted = make_pipeline(StandardScaler(), network).fit(slots[~test], values[~test].squeeze())
    return max(float(r2_score(values[test], fitted.predict(slots[test]))), 0.0)
