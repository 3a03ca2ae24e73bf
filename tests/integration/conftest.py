import importlib.util
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def scenarios():
    spec = importlib.util.spec_from_file_location(
        "scenarios", Path(__file__).with_name("scenarios.py")
    )
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@pytest.fixture(scope="session")
def folder(scenarios, pipeline, tmp_path_factory):
    """Holds what the scenarios read."""
    made = tmp_path_factory.mktemp("scenarios")
    scenarios.write_photos(made)
    (made / "pipeline").write_text(pipeline)
    return made
