import importlib.util
from pathlib import Path

import pytest

_spec = importlib.util.spec_from_file_location(
    "scenarios", Path(__file__).with_name("scenarios.py")
)
_scenarios = importlib.util.module_from_spec(_spec)
_spec.loader.exec_module(_scenarios)


@pytest.fixture(scope="session")
def scenarios():
    return _scenarios


@pytest.fixture(params=_scenarios.SCENARIOS)
def scenario(request):
    """The name of each in turn."""
    return request.param


@pytest.fixture(scope="session")
def folder(scenarios, pipeline, tmp_path_factory):
    """Holds what the scenarios read."""
    made = tmp_path_factory.mktemp("scenarios")
    scenarios.write_photos(made)
    (made / "pipeline").write_text(pipeline)
    return made
