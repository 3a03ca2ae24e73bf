"""The project's checks. Run them all with `uv run nox`, or one with `uv run nox -s NAME`."""

import nox

# `uv run` has already made the environment, and a copy of torch per session would cost minutes.
nox.options.default_venv_backend = "none"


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
    arguments = session.posargs or ["--numprocesses=auto", "--maxprocesses=4", "--dist=worksteal"]
    session.run("pytest", *arguments, env={"OMP_NUM_THREADS": "1"})
