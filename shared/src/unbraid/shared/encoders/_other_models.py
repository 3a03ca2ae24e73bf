"""The output tokens of any other vision model, such as DINOv3 or CLIP, through transformers."""

import inspect
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from unbraid.shared.encoders._vit import Config, FeatureKind
from unbraid.shared.encoders._vit_weights import affects_tokens, refuse_unused
from unbraid.shared.errors import InputError, require
from unbraid.shared.hub import Pretrained, quiet_logging

_VISION_KEYS = {"num_channels", "vision_config", "pretrained_cfg"}  # the last is timm's
_USUAL_SIDE = 224
_MOST_SPECIAL_TOKENS = 16  # a class token and registers, which come before the patches


class OtherModel(nn.Module):
    """A frozen model of transformers. No code from its repository is ever run.

    Attributes:
        patch_size: The pixels a side that one token stands for.
        width: Of a token.
    """

    def __init__(self, source: Pretrained, config: Config, kinds: Sequence[FeatureKind]) -> None:
        super().__init__()
        self._name = source.name
        family = config.get("model_type") or config.get("architecture")
        if not _VISION_KEYS & config.keys():
            raise InputError(f"--backbone: {source.name} is a {family} model, and takes no images.")
        if others := [kind for kind in kinds if kind != "tokens"]:
            raise InputError(
                f"--backbone: {source.name} is a {family} model, which gives only its output "
                f"tokens. These settings also need its {', '.join(others)}, which only DINO, "
                "DINOv2 and plain ViTs give."
            )
        self.model = _load(source)
        accepted = inspect.signature(self.model.forward).parameters
        option = "interpolate_pos_encoding"
        self._options = {option: True} if option in accepted else {}
        side = config.get("vision_config", config).get("image_size", _USUAL_SIDE)
        self.patch_size, self.width = self._measure(side if isinstance(side, int) else side[0])

    def _measure(self, side: int) -> tuple[int, int]:
        """The patch size and the width, from what it makes of one image."""
        image = torch.linspace(-1, 1, 3 * side * side).view(1, 3, side, side)
        with torch.no_grad():
            output = self._output(image)
            is_repeatable = torch.allclose(output, self._output(image), atol=1e-4)
        if is_repeatable and output.ndim == 4:
            return round(side / output.shape[-1]), output.shape[1]
        if is_repeatable and output.ndim == 3:
            _, count, width = output.shape
            first = next((m for m in self.modules() if isinstance(m, nn.Conv2d)), None)
            # A ViT keeps the grid of its first layer, and others such as Swin merge its cells.
            if first and 0 <= count - (side // first.stride[0]) ** 2 <= _MOST_SPECIAL_TOKENS:
                return first.stride[0], width
            across = math.isqrt(count)
            if across**2 == count and side % across == 0:
                return side // across, width
        raise InputError(f"--backbone: {self._name} gives no token for each patch of an image.")

    def _output(self, images: Tensor) -> Tensor:
        try:
            output: Tensor = self.model(pixel_values=images, **self._options).last_hidden_state
        except (ValueError, TypeError, AttributeError, AssertionError) as error:
            height, width = images.shape[2:]
            raise InputError(
                f"--backbone: {self._name} cannot take a {width}x{height} RGB image: {error}"
            ) from error
        return output

    def forward(self, images: Tensor) -> Tensor:
        """From normalised `(B, 3, H, W)` to float32 `(B, patches, width)`."""
        count = images.shape[-2] * images.shape[-1] // self.patch_size**2
        output = self._output(images).float()
        tokens = output.flatten(2).mT if output.ndim == 4 else output
        if not 0 <= tokens.shape[1] - count <= (0 if output.ndim == 4 else _MOST_SPECIAL_TOKENS):
            raise InputError(
                f"--backbone: {self._name} gives {tokens.shape[1]} tokens for {count} patches. "
                "Use the size of image that it was trained on."
            )
        return tokens[:, -count:]


def _load(source: Pretrained) -> nn.Module:
    transformers = require("transformers", "transformers")
    with quiet_logging(transformers.utils.logging):
        model, loading = source.load(
            transformers.AutoModel.from_pretrained,
            output_loading_info=True,
            trust_remote_code=False,
            dtype=torch.float32,
        )
    refuse_unused(source, loading["unexpected_keys"])
    if missing := sorted(filter(affects_tokens, loading["missing_keys"])):
        raise InputError(f"--backbone: {source.name} lacks weights such as {missing[0]}.")
    # What the file lacks was drawn at random, and would change the fingerprint with each load.
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if name in loading["missing_keys"]:
                parameter.zero_()
    tower: nn.Module = getattr(model, "vision_model", model)  # CLIP has one for text too
    return tower.eval().requires_grad_(False)
