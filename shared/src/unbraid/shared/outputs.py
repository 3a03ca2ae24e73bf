"""The one rule for outputs: a file is replaced only if we wrote it and it has not changed since.

A hidden folder beside the outputs holds a manifest for each set of them, with each file's hash.
"""

import hashlib
import itertools
import json
import os
import shutil
import uuid
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path, PurePosixPath
from typing import Self

from unbraid.shared.errors import InputError
from unbraid.shared.storage import atomic, file_digest, inside, make_folder, scratch_for

MANIFESTS = ".unbraid"

_inputs: dict[str, str] = {}  # the path of each input as it was given, by its absolute path


def note_inputs(paths: Iterable[str | os.PathLike[str]]) -> None:
    """Record that these files are read as data, so that not even `overwrite` replaces them."""
    _inputs.update((os.path.abspath(path), os.fspath(path)) for path in paths)  # noqa: PTH100


def noted_inputs() -> list[str]:
    """Every path that `note_inputs` has had in this process, as it was given."""
    return list(_inputs.values())


def own_outputs(folder: Path) -> set[str]:
    """The names of the files directly in `folder` that a command wrote, and that are unchanged."""
    if not (folder / MANIFESTS).is_dir():
        return set()
    return {
        name
        for name, digests in _hashes(folder, "").items()
        if "/" not in name and (folder / name).is_file() and file_digest(folder / name) in digests
    }


def unchanged_outputs(files: Iterable[Path]) -> set[Path]:
    """Those of `files` that a command wrote, at any depth of its folder, and nobody has changed."""
    recorded: dict[Path, dict[str, list[str]]] = {}
    unchanged = set()
    for file in files:
        place = file.resolve()
        for folder in place.parents:
            if folder not in recorded:
                recorded[folder] = _hashes(folder, "") if (folder / MANIFESTS).is_dir() else {}
            digests = recorded[folder].get(place.relative_to(folder).as_posix())
            if digests and file_digest(file) in digests:
                unchanged.add(file)
    return unchanged


@dataclass(frozen=True)
class Outputs:
    """Files in one folder that belong together.

    Attributes:
        folder: Where they go.
        names: Their paths in it, as far as those are known beforehand. The first is the main file:
            it is removed first and appears last, so whenever it is there, the set is whole.
        overwrite: Replace files that are the user's, too.
    """

    folder: Path
    names: Sequence[str]
    overwrite: bool = False

    @classmethod
    def file(
        cls,
        out: str | os.PathLike[str],
        suffixes: Sequence[str],
        *,
        beside: Iterable[str] = (),
        sources: Iterable[object] = (),
        overwrite: bool = False,
    ) -> Self:
        """Check an `--out` that names a file, before the work that fills it.

        Args:
            out: The main file.
            suffixes: Those that it may have.
            beside: The suffixes of its side files, each in place of its own.
            sources: What it is made from. Not even `overwrite` replaces those.
            overwrite: As above.

        Returns:
            The set.
        """
        path = Path(out).expanduser()
        if path.suffix.lower() not in suffixes or path.is_dir():
            kinds = " or ".join(filter(None, [", ".join(suffixes[:-1]), suffixes[-1]]))
            raise InputError(f"--out: {path} must be a file that ends in {kinds}.")
        paths = [path, *map(path.with_suffix, beside)]
        given = [Path(s).expanduser() for s in sources if isinstance(s, str | os.PathLike)]
        for file, source in itertools.product(paths, given):
            if file.exists() and source.exists() and file.samefile(source):
                raise InputError(f"--out: {file} is the input itself. Choose another name.")
        return cls(make_folder(path.parent), [file.name for file in paths], overwrite).check()

    @property
    def path(self) -> Path:
        """That of the main file."""
        return self.folder / self.names[0]

    @property
    def recorded(self) -> bool:
        """Whether the set has been written here before."""
        return bool(_manifests(self.folder, self._label))

    def check(self, more: Iterable[str] = ()) -> Self:
        """Refuse if writing the set, with any `more` names, would lose something of the user's."""
        present = self._present(more)
        for name in present:
            if (self.folder / name).is_dir():
                raise InputError(
                    f"{self.folder / name} is a folder. Move it, or choose another --out."
                )
        theirs = [self.folder / name for name in self._theirs(present)]
        if read := _among_inputs(theirs):
            raise InputError(
                f"--out: {read[0]} would be replaced, and it is the input itself. Choose another "
                "name."
            )
        if theirs and not self.overwrite:
            others = ""
            if len(theirs) > 1:
                others = f" The same holds for {len(theirs) - 1} more file(s)."
            raise InputError(
                f"{theirs[0]} would be replaced, and Unbraid has no record of having written it as "
                f"it is now.{others} Move it, choose another --out, or pass --overwrite."
            )
        return self

    def discard(self) -> None:
        """Remove the set, less any file that is the user's."""
        present = self._present(())
        kept = [self.folder / name for name in self._theirs(present)]
        if self.overwrite:
            kept = _among_inputs(kept)
        for name in present:
            if self.folder / name not in kept:
                (self.folder / name).unlink()

    @contextmanager
    def writing(self) -> Iterator[Path]:
        """Yield an empty folder. When the block ends, its files replace the set's last ones."""
        from filelock import FileLock, Timeout  # it imports asyncio, which `--help` does not need

        manifests = inside(self.folder, MANIFESTS)
        if not manifests.exists():
            with suppress(OSError):  # whoever may write in a shared folder may write here
                shutil.copymode(self.folder, make_folder(manifests))
        work = inside(make_folder(manifests), f"{self._label}.partial")
        try:
            lock = FileLock(inside(work.parent, f"{self._label}.lock")).acquire(timeout=0)
        except Timeout:
            raise InputError(
                f"--out: another command is writing {self.path}. Wait for it."
            ) from None
        stage = work / "new"
        with lock, scratch_for(stage, self.folder):
            try:
                shutil.rmtree(work, ignore_errors=True)  # of a command that was killed
                stage.mkdir(parents=True)
                yield stage
                self._swap(stage)
            finally:
                shutil.rmtree(work, ignore_errors=True)

    @contextmanager
    def writing_file(self) -> Iterator[Path]:
        """As `writing`, but yield the path of the main file. Side files go beside that."""
        with self.writing() as stage:
            yield stage / self.names[0]

    def _swap(self, stage: Path) -> None:
        """All old files leave before any new one comes, so not even a kill can mix the two."""
        files = (file for file in stage.rglob("*") if file.is_file())
        new = {file.relative_to(stage).as_posix(): file_digest(file) for file in files}
        self.check(new)
        old = self._present(new)
        earlier = _manifests(self.folder, self._label)
        manifest = self.folder / MANIFESTS / f"{self._label}-{uuid.uuid4().hex[:8]}.json"
        moves = [(self.folder / name, stage.with_name(str(n))) for n, name in enumerate(old)]
        moves += [(stage / name, self.folder / name) for name in reversed(self._in_order(new))]
        with ExitStack() as undo:
            undo.callback(manifest.unlink, missing_ok=True)
            with atomic(manifest) as scratch:
                scratch.write_text(json.dumps(new))
            for source, target in moves:
                target.parent.mkdir(parents=True, exist_ok=True)
                undo.callback(_move_back, source, target)
                source.replace(target)
            undo.pop_all()
        for file in earlier:
            file.unlink()
        for name in set(old).difference(new):
            for parent in Path(name).parents[:-1]:
                with suppress(OSError):  # it is not empty
                    (self.folder / parent).rmdir()

    @property
    def _label(self) -> str:
        return _label(self.names[0])

    def _in_order(self, names: Iterable[str]) -> list[str]:
        return sorted({*names}, key=lambda name: (name != self.names[0], name.count("/"), name))

    def _present(self, more: Iterable[str]) -> list[str]:
        """The files that writing would replace or remove."""
        names = self._in_order([*self.names, *more, *_hashes(self.folder, self._label)])
        for parent in {PurePosixPath(name).parent for name in names}:
            inside(self.folder, Path(parent))
        return [name for name in names if os.path.lexists(self.folder / name)]

    def _theirs(self, names: Collection[str]) -> list[str]:
        """Those that no manifest vouches for. Two sets may share a side file."""
        hashes = _hashes(self.folder, "") if names else {}
        return [
            name
            for name in names
            if name not in hashes
            or (self.folder / name).is_symlink()
            or file_digest(self.folder / name) not in hashes[name]
        ]


def refuse_unfinished(folder: Path, main: str) -> None:
    """Refuse to read the set that has this `main` file, if a kill has left only a part of it."""
    if len(_manifests(folder, _label(main))) > 1:  # the earlier one goes when the swap is done
        raise InputError(f"The command that wrote {folder} was killed. Run it again.")


def _among_inputs(files: Sequence[Path]) -> list[Path]:
    """Those of `files` that have been read as data, under any name."""
    if not files:
        return []
    read = {_identity(path) for path in list(_inputs)} - {None}
    return [file for file in files if _identity(file) in read]


def _identity(path: str | Path) -> tuple[int, int] | None:
    try:
        status = Path(path).stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino


def _label(name: str) -> str:
    return hashlib.sha256(os.fsencode(name)).hexdigest()[:16]


def _manifests(folder: Path, label: str) -> list[Path]:
    return [*inside(folder, MANIFESTS).glob(f"{label}*-????????.json")]


def _hashes(folder: Path, label: str) -> dict[str, list[str]]:
    hashes = defaultdict(list)
    for manifest in _manifests(folder, label):
        with suppress(OSError, ValueError, AttributeError):  # a damaged one vouches for nothing
            for name, digest in json.loads(manifest.read_bytes()).items():
                hashes[name].append(digest)
    return hashes


def _move_back(source: Path, target: Path) -> None:
    if not os.path.lexists(source):
        target.replace(source)
