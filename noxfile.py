"""The project's checks. `uv run nox` runs the first four, and `uv run nox -s NAME` any one."""

import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import nox

# `uv run` has already made the environment. Sessions that need another make it outside the clone.
nox.options.default_venv_backend = "none"

ROOT = Path(__file__).parent.resolve()
METHODS = ["psa", "coda", "sepclr", "sta"]
UV = os.environ.get("UV", "uv")
PYTEST = ["--numprocesses=auto", "--maxprocesses=4", "--dist=loadfile", "--no-loadscope-reorder"]


@nox.session
def lint(session: nox.Session) -> None:
    """Check the style of all code."""
    session.run("ruff", "check")
    session.run("ruff", "format", "--check")


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's types, strictly."""
    session.run("mypy")


@nox.session
def imports(session: nox.Session) -> None:
    """Check that dependencies point one way."""
    session.run("lint-imports")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests, one thread per worker. Arguments after `--` go to pytest."""
    _pytest(session)


@nox.session(default=False)
def slow(session: nox.Session) -> None:
    """Run the tests that `tests` skips: whole demos, real data, and Stable Diffusion's size."""
    session.run("pytest", "-m", "slow", *session.posargs, env={"UNBRAID_SLOW": "1"})


@nox.session(default=False)
@nox.parametrize("version", ["3.11", "3.12", "3.13"], ids=["3.11", "3.12", "3.13"])
def pythons(session: nox.Session, version: str) -> None:
    """Run the tests on each Python."""
    with _environment(session, version) as folder:
        session.run(UV, "sync", "--quiet", env={"UV_PROJECT_ENVIRONMENT": str(folder / "env")})
        _pytest(session)


@nox.session(default=False)
def lowest(session: nox.Session) -> None:
    """Run the tests on the oldest Python and libraries that the packages declare."""
    with _environment(session, "3.11"):
        ours = ["./shared[all]", *(f"./packages/{method}" for method in METHODS)]
        install = [UV, "pip", "install", "--quiet", "--no-config", "--no-sources"]
        session.run(*install, "--resolution=lowest-direct", *(f"--editable={p}" for p in ours))
        session.run(*install, "hypothesis", "pytest", "pytest-xdist", "tables")
        _pytest(session)


@nox.session(default=False)
@nox.parametrize("method", METHODS, ids=METHODS)
def alone(session: nox.Session, method: str) -> None:
    """Build the sdists, and wheels from those; install one method; and train it."""
    with _environment(session) as folder:
        session.run(UV, "build", "--quiet", "--all-packages", "--out-dir", folder / "dist")
        wheels = [next(folder.glob(f"dist/unbraid_{name}-*.whl")) for name in ("shared", method)]
        with session.chdir(folder):
            session.run(UV, "pip", "install", "--quiet", *wheels)
        _train_briefly(session, folder, method)
        others = [f"unbraid.{name}" for name in METHODS if name != method]
        _check_absent(session, *others, *["diffusers"] * (method != "coda"))


@nox.session(default=False)
@nox.parametrize("installer", ["pip", "uv"], ids=["pip", "uv"])
def readme(session: nox.Session, installer: str) -> None:
    """Run the manual's install commands as written, in a clone of the last commit."""
    page = (ROOT / "docs/install.md").read_text("utf-8")
    commands = re.findall(r"```sh\n(.*?)```", page, re.S)[installer == "uv"].split("\n\n")
    pip = [UV, "pip"] if installer == "uv" else ["pip"]
    uninstall = [*pip, "uninstall", "--quiet", *["--yes"] * (installer == "pip")]
    with _environment(session, seed=True) as folder:
        session.run("git", "clone", "--quiet", ROOT, folder / "clone")
        for command in commands:
            with session.chdir(folder / "clone"):
                session.run("bash", "-ec", command, silent=True)
            _train_briefly(session, folder, "sta")
            _run(session, *uninstall, "unbraid-shared", "unbraid-sta", silent=True)
            _check_absent(session, "unbraid.shared", "unbraid.sta")
        with session.chdir(folder / "clone"):
            ours = ["./shared", "./packages/sta", "./packages/sepclr"]
            _run(session, *pip, "install", "--quiet", *ours)
        _run(session, *uninstall, "unbraid-sepclr", silent=True)
        _check_absent(session, "unbraid.sepclr")
        _train_briefly(session, folder, "sta")


@nox.session(default=False)
def docs(session: nox.Session) -> None:
    """Build the manual and the API reference into site/. A broken link or anchor fails."""
    session.run(UV, "run", "--group=docs", "mkdocs", "build", "--strict", *session.posargs)


@nox.session(default=False)
def bench(session: nox.Session) -> None:
    """Time the ops and whole steps. After `--`: a script of benchmarks/, and its arguments."""
    for script, *rest in [session.posargs] if session.posargs else [["ops"], ["steps"]]:
        session.run(UV, "run", "--group=bench", "python", f"benchmarks/{script}.py", *rest)


def _run(session: nox.Session, program: str, *words: object, **options: Any) -> None:
    """Look `program` up in the session's own PATH, which nox would not."""
    found = shutil.which(program, path=session.env.get("PATH")) or program
    session.run(found, *map(str, words), **options)


def _pytest(session: nox.Session) -> None:
    # Without bytecode on disk, each process that a test starts would compile torch's source again.
    variables = {"OMP_NUM_THREADS": "1", "PYTHONDONTWRITEBYTECODE": None}
    variables |= {"MALLOC_MMAP_THRESHOLD_": str(1 << 25), "MALLOC_TRIM_THRESHOLD_": str(1 << 29)}
    _run(session, "pytest", *(session.posargs or PYTEST), env=variables)


@contextmanager
def _environment(
    session: nox.Session, python: str = sys.executable, *, seed: bool = False
) -> Iterator[Path]:
    """A temporary folder, with an empty environment in it that the session's commands then use."""
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        options = ["--quiet", "--python", python, *["--seed"] * seed]
        session.run(UV, "venv", *options, folder / "env")
        places = [folder / "env/bin", Path(shutil.which(UV) or UV).parent, os.environ["PATH"]]
        session.env.update(VIRTUAL_ENV=str(folder / "env"), PYTHONPATH=None)
        # After `python -m uv`, uv would prefer that Python to VIRTUAL_ENV, and install into it.
        session.env["UV_PYTHON"] = str(folder / "env/bin/python")
        session.env["PATH"] = os.pathsep.join(map(str, places))
        yield folder


def _train_briefly(session: nox.Session, folder: Path, method: str) -> None:
    with session.chdir(tempfile.mkdtemp(dir=folder)):
        script, variables = (
            ROOT / "tests/installed.py",
            {"UNBRAID_CACHE": "cache", "OMP_NUM_THREADS": "1"},
        )
        _run(session, "python", "-P", script, method, env=variables)


def _check_absent(session: nox.Session, *modules: str) -> None:
    check = """
import importlib, sys
for name in sys.argv[1:]:
    try:
        sys.exit(f"{importlib.import_module(name)} should not be installed")
    except ModuleNotFoundError as error:
        assert name.startswith(error.name), error
"""
    _run(session, "python", "-P", "-c", check, *modules, log=False)
