"""What a run of this recipe stores."""

import torch
from torch import Tensor, nn

from unbraid.psa.config import PSAConfig, uses_usual_backbone
from unbraid.psa.finding import ObjectNet
from unbraid.psa.finding.slots import backbone_of, prior_width
from unbraid.psa.recipes.base import Parts
from unbraid.shared.encoders.components import GENERAL, Prior

# The weight of the squared coefficients in the classes' ridge regression, beside one object.
_RIDGE = 0.02


class ObjectModel(nn.Module):
    """The net, and what a run has learned beside it.

    Args:
        prior_width: Of the features of a backbone that is not the usual one, or else 0.

    Attributes:
        net: It starts as the pretrained one.
        taught: Whether `net` has been taught, and proved better than `find`. If not, it is the
            pretrained net, and is pooled with the slots as in `find`.
        class_weights: From an object's vector and a 1 to each class's score, `(C + 1, classes)`.
    """

    taught: Tensor
    class_weights: Tensor

    def __init__(self, prior_width: int = 0) -> None:
        super().__init__()
        self.net = ObjectNet.pretrained()
        self.register_buffer("taught", torch.tensor(False))
        self.register_buffer("class_weights", torch.zeros(0, 0))
        blank = Prior(torch.zeros(prior_width), torch.zeros(prior_width, GENERAL), torch.ones(()))
        for name, tensor in blank._asdict().items():
            self.register_buffer(name, tensor)
        self.register_load_state_dict_pre_hook(_make_room_for_classes)  # type: ignore[no-untyped-call]

    @property
    def prior(self) -> Prior | None:
        """The components that were fitted for a backbone other than the usual one."""
        prior = Prior(*map(self.get_buffer, Prior._fields))
        return prior if len(prior.mean) else None

    def keep_prior(self, prior: Prior) -> None:
        """Store the components of such a backbone."""
        for name, tensor in prior._asdict().items():
            self.get_buffer(name).copy_(tensor)

    def fit_classes(self, vectors: Tensor, categories: Tensor, count: int) -> None:
        """Fit a class-balanced ridge regression from `vectors` `(n, C)` to `categories` `(n,)`."""
        targets = nn.functional.one_hot(categories, count).double()
        weights = len(categories) / count / targets.sum(0)[categories, None]
        inputs = _with_ones(vectors).double()
        gram = inputs.T @ (weights * inputs) + _RIDGE * torch.eye(inputs.shape[1])
        solution = torch.linalg.solve(gram, inputs.T @ (weights * targets))
        self.class_weights = solution.to(self.class_weights)

    def classify(self, vectors: Tensor) -> list[int]:
        """The category of each of `vectors` `(n, C)`."""
        return (_with_ones(vectors) @ self.class_weights.cpu()).argmax(1).tolist()


def _with_ones(vectors: Tensor) -> Tensor:
    return nn.functional.pad(vectors, (0, 1), value=1)


def _make_room_for_classes(
    model: ObjectModel, state: dict[str, Tensor], prefix: str, *_: object
) -> None:
    stored = state.get(f"{prefix}class_weights")
    if stored is not None:
        model.class_weights = model.class_weights.new_zeros(stored.shape)


def build_model(config: PSAConfig, parts: Parts) -> ObjectModel:
    """The pretrained net. The usual backbone is not fetched for it."""
    if uses_usual_backbone(config):
        return ObjectModel()
    return ObjectModel(prior_width(backbone_of(parts.cache)))
