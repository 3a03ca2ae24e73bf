"""Telling the weights that training wrote from those that the user has put in their place."""

from collections.abc import Mapping
from pathlib import Path

from torch import Tensor

from unbraid.shared.errors import InputError
from unbraid.shared.storage import atomic, file_digest
from unbraid.shared.training.runs._checkpoints import read_tensors, write_tensors

_HASHES = ".model-hashes"


def write_weights(path: Path, weights: Mapping[str, Tensor], step: int) -> None:
    """Write a run's `model.safetensors`, and record its hash.

    The hash of the file before it stays on record, in case a kill comes between the two writes.
    """
    hashes = [file_digest(path)] if path.exists() else []
    with atomic(path, durable=False) as scratch:
        write_tensors(scratch, weights, {"step": step})
        hashes.append(file_digest(scratch))
        with atomic(path.with_name(_HASHES)) as record:
            record.write_text("\n".join(hashes))


def refuse_changed_weights(path: Path) -> None:
    """Refuse to train if that would replace weights that training did not write."""
    if path.exists() and not _is_as_written(path):
        raise InputError(
            f"{path} has changed since training wrote it, and training further would replace it "
            "with the weights of the last checkpoint. Move it, choose another --out, or pass "
            "--overwrite."
        )


def _is_as_written(path: Path) -> bool:
    record = path.with_name(_HASHES)
    if record.exists():
        return file_digest(path) in record.read_text().split()
    # Hidden files are often lost when a run is copied. The file's own checksum is then the test.
    try:
        _, metadata = read_tensors(path)
    except InputError:
        return False
    return "step" in metadata
