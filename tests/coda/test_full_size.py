from types import SimpleNamespace

import numpy as np
import pytest
import torch

from unbraid.coda import PRESETS, CODAConfig, Objective, TrainedCODA, build_model
from unbraid.coda.losses import Batch
from unbraid.coda.pretrained.pipeline import Decoder, Pipeline
from unbraid.shared import InputWarning
from unbraid.shared.encoders import FeatureCache


def save_stable_diffusion(folder):
    """Stable Diffusion 1.5's dimensions, with random weights."""
    import diffusers
    import transformers

    marks = {"<|startoftext|>": 49406, "<|endoftext|>": 49407}
    text = transformers.CLIPTextConfig(
        hidden_size=768, intermediate_size=3072, num_attention_heads=12
    )
    parts = {
        "vae": diffusers.AutoencoderKL(
            down_block_types=("DownEncoderBlock2D",) * 4,
            up_block_types=("UpDecoderBlock2D",) * 4,
            block_out_channels=(128, 256, 512, 512),
            layers_per_block=2,
        ),
        "text_encoder": transformers.CLIPTextModel(text),
        "unet": diffusers.UNet2DConditionModel(sample_size=64, cross_attention_dim=768),
    }
    diffusers.StableDiffusionPipeline(
        **parts,
        tokenizer=transformers.CLIPTokenizer(vocab=marks, merges=[], model_max_length=77),
        scheduler=diffusers.PNDMScheduler(beta_schedule="scaled_linear", steps_offset=1),
        safety_checker=None,
        feature_extractor=None,
        requires_safety_checker=False,
    ).save_pretrained(folder)
    return {name: part.num_parameters() for name, part in parts.items()}


@pytest.mark.slow
def test_a_step_and_a_sample_at_the_size_of_stable_diffusion(tmp_path):
    sizes = save_stable_diffusion(tmp_path)
    assert sizes == {"vae": 83_653_863, "text_encoder": 123_060_480, "unet": 859_520_964}
    pipeline, config = Pipeline(str(tmp_path)), PRESETS["coco"]
    model = build_model(config, 768, pipeline.registers(), pipeline.denoiser())
    assert (pipeline.size, model.registers.shape) == (512, (77, 768))
    widths = [320] * 5 + [640] * 5 + [1280] * 6  # of the 16 cross-attentions
    tuned = [p for p in model.denoiser.parameters() if p.requires_grad]
    assert (
        sum(p.numel() for p in tuned) == sum(2 * 768 * w + w * w + w for w in widths) == 31_572_160
    )

    autoencoder, before = pipeline.autoencoder(), [p.detach().clone() for p in tuned]
    batch = Batch(torch.randn(2, 768, 4, 4), autoencoder.moments(torch.rand(2, 3, 128, 128)))
    model.denoiser.unet.enable_gradient_checkpointing()
    losses = Objective(model, config.replace(drop_rate=0)).train()(batch, config.contrastive_warmup)
    losses.total.backward()
    torch.optim.AdamW(model.parameters(), config.learning_rate, weight_decay=0).step()
    assert losses.terms["contrast"] != 0
    assert not any(torch.equal(old, new) for old, new in zip(before, tuned, strict=True))

    given, blank = (
        model.condition(torch.randn(1, 7, 768), torch.full((1, 7), on)) for on in (True, False)
    )
    with pytest.warns(InputWarning, match="draws poorly"):
        latents = model.denoiser.sample(
            torch.randn(1, 4, 16, 16), given, blank, steps=1, guidance=2
        )
    picture = autoencoder.decode(latents)
    assert picture.shape == (1, 3, 128, 128)
    assert picture.isfinite().all()

    cache = FeatureCache(None)
    config = CODAConfig(sampling_steps=2, guidance=1, restarts=1)
    small = build_model(config, None, model.registers, model.denoiser)
    decoder = Decoder(model.denoiser, autoencoder, 128, (4, 16, 16))
    trained = TrainedCODA(SimpleNamespace(run=None, name="full"), config, small, cache, decoder)
    photo = np.full((90, 160, 3), 90, np.uint8)
    photo[30:60, 20:50] = (250, 20, 20)
    with pytest.warns(InputWarning, match="draws poorly"):
        picture, region = trained.retouch(photo, remove=[(35, 45)])
    assert picture.size == (160, 90)
    assert np.array_equal(np.array(picture)[~region], photo[~region])
    assert (np.array(picture) != photo).any()
