import pytest
import torch


@pytest.fixture(scope="session")
def make_pipeline(tmp_path_factory):
    """Saves a pipeline with random weights, built from diffusers' own classes."""

    def make(prediction="epsilon", width=24):
        import diffusers
        import transformers

        torch.manual_seed(1)
        marks = {"!": 0, "<|startoftext|>": 1, "<|endoftext|>": 2}
        text = transformers.CLIPTextConfig(
            vocab_size=3,
            hidden_size=width,
            intermediate_size=8,
            num_hidden_layers=1,
            num_attention_heads=2,
            bos_token_id=1,
            eos_token_id=2,
        )
        blocks = {"block_out_channels": (8, 8), "layers_per_block": 1, "norm_num_groups": 2}
        pipeline = diffusers.StableDiffusionPipeline(
            diffusers.AutoencoderKL(
                down_block_types=("DownEncoderBlock2D",) * 2,
                up_block_types=("UpDecoderBlock2D",) * 2,
                **blocks,
            ),
            transformers.CLIPTextModel(text),
            # Stable Diffusion 2 pads with "!", and 1 with the end mark.
            transformers.CLIPTokenizer(vocab=marks, merges=[], model_max_length=77, pad_token="!"),
            diffusers.UNet2DConditionModel(
                sample_size=8,
                down_block_types=("CrossAttnDownBlock2D", "DownBlock2D"),
                up_block_types=("UpBlock2D", "CrossAttnUpBlock2D"),
                cross_attention_dim=width,
                attention_head_dim=2,
                **blocks,
            ),
            diffusers.PNDMScheduler(
                beta_schedule="scaled_linear",
                beta_start=0.00085,
                beta_end=0.012,
                prediction_type=prediction,
                steps_offset=1,
            ),
            None,
            None,
            requires_safety_checker=False,
        )
        folder = tmp_path_factory.mktemp("pipeline")
        pipeline.save_pretrained(folder)
        return str(folder)

    return make


@pytest.fixture(scope="session")
def pipeline(make_pipeline):
    return make_pipeline()


@pytest.fixture(scope="session")
def quick(pipeline):
    """Settings for a run that takes a moment."""
    return {"pipeline": pipeline, "steps": 2, "batch_size": 3, "sampling_steps": 10} | {
        "image_size": 16,
        "merge": None,
        "contrastive_warmup": 1,
        "warmup_steps": 0,
    }
