import warnings

import pytest

from unbraid.shared import InputWarning


@pytest.fixture(scope="session")
def more(inputs):
    return inputs / "more"


@pytest.fixture(scope="session")
def instruments(inputs):
    return inputs / "instruments"


@pytest.fixture
def reading():
    """Calls a function, which must warn as `says` says, or else not at all."""

    def call(function, *arguments, says="", **options):
        with warnings.catch_warnings(record=True, action="always") as caught:
            result = function(*arguments, **options)
        said = " ".join(str(w.message) for w in caught if issubclass(w.category, InputWarning))
        assert says in said if says else not said
        return result

    return call
