"""Whether a picture that a model holds shows a place."""

from collections.abc import Iterable

from torch import Tensor
from torch.nn import functional

_SMALLEST = 16  # pixels a side; nothing can be recognised in fewer
_MEASURED_AT = 40  # pixels a side, as sta sees footage by default
# Of 77 photos the plainest has 0.017 and their mean 0.008, as has footage from a moving camera.
_MOST_DETAIL = 0.012


def scene_exposure(pictures: Iterable[Tensor]) -> str | None:
    """Say so if any of a model's average pictures `(C, H, W)`, in 0..1, is a sharp one.

    Unrelated images average to a blur. What stands still before a camera keeps its edges.

    Returns:
        A sentence, or None.
    """
    for picture in (picture for picture in pictures if min(picture.shape[1:]) >= _SMALLEST):
        height, width = (min(side, _MEASURED_AT) for side in picture.shape[1:])
        small = functional.adaptive_avg_pool2d(picture, (height, width))
        edges = small[:, 1:-1, 1:-1] - functional.avg_pool2d(small, 3, 1)
        if (detail := float(edges.square().mean().sqrt())) > _MOST_DETAIL:
            return (
                "it holds a recognisable picture of what stood before the camera, and cannot work "
                f"without it (its detail is {detail:.3f}, and a blur has under {_MOST_DETAIL})."
            )
    return None
