"""Keeping a run's subtypes in its folder."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from unbraid.sepclr.data.scaling import Scaling
from unbraid.sepclr.subtyping._axes import Axes
from unbraid.sepclr.subtyping._definition import Cuts, Definition, KeptCuts, SampleCuts
from unbraid.sepclr.subtyping._explanations import Explanation
from unbraid.sepclr.subtyping._partition import Classifier, Group, Partition
from unbraid.sepclr.subtyping._search import Evidence
from unbraid.sepclr.subtyping._space import SalientSpace, Sample
from unbraid.sepclr.subtyping._stored_runs import definition_of_format_3
from unbraid.shared.errors import InputError
from unbraid.shared.training import Run, read_tensors, write_tensors

SUBTYPES = "subtypes.safetensors"

Arrays = dict[str, NDArray[Any]]
"""By names such as `chosen/refits/3/centres`."""


def save_definition(definition: Definition, folder: Path, step: int) -> None:
    """Keep it in a run, for the model of that `step`."""
    partitions = {}
    if definition.chosen is not None:
        partitions["chosen"] = definition.chosen
    arrays = _under("space", vars(definition.space)) | _under("axes", vars(definition.axes))
    cuts = definition.cuts
    if isinstance(cuts, SampleCuts):
        sample = cuts.sample
        rows = {name: getattr(sample, name) for name in ("is_target", "subjects", "judges")}
        arrays |= _under("sample", rows | {"vectors": sample.vectors})
    else:
        partitions |= {f"{count}": one for count, one in cuts.shareable().partitions.items()}
    for name, partition in partitions.items():
        for number, classifier in enumerate([partition.classifier, *partition.refits]):
            arrays |= _under(f"{name}/{number}", _arrays_of(classifier))
    if definition.scaling is not None:
        arrays |= _under("scaling", definition.scaling.arrays())
    facts = {
        "step": step,
        "source": definition.source,
        "design": None if definition.scaling is None else definition.scaling.design,
        "evidence": [asdict(one) for one in definition.evidence],
        "doubts": {name: asdict(doubt) for name, doubt in definition.doubts.items()},
        "joined_by": list(definition.joined_by),
        "stands_out": definition.stands_out,
        "partitions": {
            name: {
                "groups": [asdict(group) for group in partition.groups],
                "refits": len(partition.refits),
                "reach": partition.reach,
            }
            for name, partition in partitions.items()
        },
    }
    tensors = {name: torch.from_numpy(np.array(array)) for name, array in arrays.items()}
    write_tensors(folder / SUBTYPES, tensors, facts)


def load_definition(run: Run) -> Definition | None:
    """That of the run's present model, if it has one."""
    path = run.path / SUBTYPES
    if not path.exists():
        return None
    tensors, facts = read_tensors(path)
    arrays = {name: tensor.numpy() for name, tensor in tensors.items()}
    try:
        if not run.packed and facts["step"] != run.step:
            return None
        if "source" not in facts:
            return definition_of_format_3(arrays, facts, run.record["seed"])
        return _definition(arrays, facts)
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(
            f"{path} is damaged. Delete it, and have the run's train command make it again."
        ) from error


def _definition(arrays: Arrays, facts: dict[str, Any]) -> Definition:
    partitions = {}
    for name, kept in facts["partitions"].items():
        numbers = range(kept["refits"] + 1)
        first, *refits = (_classifier(_part(arrays, f"{name}/{n}")) for n in numbers)
        groups = [Group(**group) for group in kept["groups"]]
        partitions[name] = Partition(first, refits, groups, kept["reach"])
    chosen = partitions.pop("chosen", None)
    cuts: Cuts = KeptCuts({int(name): partition for name, partition in partitions.items()})
    if rows := _part(arrays, "sample"):
        learned = facts["source"] == "codes"
        sample = Sample(
            rows["vectors"], rows["is_target"], rows["subjects"], rows["judges"], learned
        )
        if facts["source"] == "patches":
            sample = sample.of_pooled_patches()
        cuts = SampleCuts(sample, chosen is not None)
    scaling = None
    if facts["design"] is not None:
        scaling = Scaling(**_part(arrays, "scaling"), design=facts["design"])
    return Definition(
        source=facts["source"],
        scaling=scaling,
        space=_space(_part(arrays, "space")),
        chosen=chosen,
        cuts=cuts,
        evidence=[Evidence(**one) for one in facts["evidence"]],
        axes=Axes(**_part(arrays, "axes")),
        doubts={name: Explanation(**doubt) for name, doubt in facts["doubts"].items()},
        joined_by=facts["joined_by"],
        stands_out=facts["stands_out"],
    )


def _under(prefix: str, arrays: Arrays) -> Arrays:
    return {f"{prefix}/{name}": array for name, array in arrays.items()}


def _part(arrays: Arrays, prefix: str) -> Arrays:
    """The reverse of `_under`."""
    start = f"{prefix}/"
    return {name.removeprefix(start): one for name, one in arrays.items() if name.startswith(start)}


def _arrays_of(classifier: Classifier) -> Arrays:
    own = {"metric": classifier.metric, "centres": classifier.centres, "groups": classifier.groups}
    return vars(classifier.space) | own


def _classifier(arrays: Arrays) -> Classifier:
    return Classifier(_space(arrays), arrays["metric"], arrays["centres"], arrays["groups"])


def _space(arrays: Arrays) -> SalientSpace:
    return SalientSpace(arrays["origin"], arrays["axes"], float(arrays["saturation"]))
