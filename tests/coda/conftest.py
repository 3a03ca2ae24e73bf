import pytest


@pytest.fixture(scope="session")
def quick(pipeline):
    """Settings for a run that takes a moment."""
    return {"pipeline": pipeline, "steps": 2, "batch_size": 3, "sampling_steps": 10} | {
        "image_size": 16,
        "merge_cosine": None,
        "contrastive_warmup": 1,
        "warmup_steps": 0,
    }
