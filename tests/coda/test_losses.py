import copy

import diffusers
import pytest
import torch
from torch.nn import functional

from unbraid.coda import CODAConfig, Objective, build_model
from unbraid.coda.evaluation._generation import composed
from unbraid.coda.losses import Batch, _partners
from unbraid.coda.pretrained.pipeline import Pipeline


def setup(pipeline, count=4, **settings):
    config = CODAConfig(slot_width=12, contrastive_warmup=5, drop_rate=0).replace(**settings)
    parts = Pipeline(pipeline)
    model = build_model(config, 10, parts.registers(), parts.denoiser(tune=config.tune_attention))
    batch = Batch(torch.randn(count, 10, 3, 5), torch.rand(count, 8, 8, 8))
    objective = Objective(model, config).train()
    return objective, batch, objective._draw(batch, 1000)


def gradients(objective, *arguments):
    objective.zero_grad()
    objective(*arguments).total.backward()
    return {n: p.grad.clone() for n, p in objective.model.named_parameters() if p.grad is not None}


@pytest.mark.parametrize("tune", [True, False])
@pytest.mark.parametrize("registers", ["frozen", "learned", "none"])
def test_only_the_intended_weights_train_and_are_stored(pipeline, tune, registers):
    objective, batch, draws = setup(pipeline, tune_attention=tune, registers=registers)
    model = objective.model
    expected = {f"encoder.{name}" for name, _ in model.encoder.named_parameters()}
    for name, layer in model.named_modules():
        if tune and getattr(layer, "is_cross_attention", False):
            parts = ("to_k.weight", "to_v.weight", "to_out.0.weight", "to_out.0.bias")
            expected |= {f"{name}.{part}" for part in parts}
    assert any(name.startswith("denoiser") for name in expected) == tune
    assert set(model.state_dict()) == expected | {"registers"}
    expected |= {"registers"} if registers == "learned" else set()
    found = gradients(objective, batch, 5, draws)
    assert set(found) == expected
    assert all(gradient.abs().max() > 0 for gradient in found.values())


@pytest.mark.parametrize("checkpointing", [False, True])
def test_the_negative_term_trains_the_encoder_and_not_the_unet(pipeline, checkpointing):
    objective, batch, draws = setup(pipeline, contrastive_weight=0.5, registers="learned")
    model, frozen = objective.model, copy.deepcopy(objective.model.denoiser).requires_grad_(False)
    calls = []
    block = model.denoiser.unet.down_blocks[0].attentions[0].transformer_blocks[0]
    block.register_forward_pre_hook(lambda *_: calls.append(1))
    if checkpointing:
        model.denoiser.unet.enable_gradient_checkpointing()
    before, after = (gradients(objective, batch, step, draws) for step in (4, 5))
    assert len(calls) == (6 if checkpointing else 3)

    # The oracle takes the negative through a frozen copy of the U-Net.
    mean, deviation = batch.moments.chunk(2, 1)
    noisy = frozen.scheduler.add_noise(
        mean + deviation * draws.latent_noise, draws.noise, draws.timesteps
    )
    slots = model.encoder(batch.inputs, draws.slot_noise).slots
    mixed = torch.where(draws.swapped[..., None], slots[[1, 0, 3, 2]], slots)
    tokens = torch.cat([mixed, model.registers.detach().expand(4, -1, -1)], 1)
    model.zero_grad()
    (
        -0.5 * functional.mse_loss(frozen.unet(noisy, draws.timesteps, tokens).sample, draws.noise)
    ).backward()
    for name, parameter in model.named_parameters():
        if name.startswith("encoder"):
            torch.testing.assert_close(
                after[name] - before[name], parameter.grad, atol=1e-7, rtol=1e-2
            )
        elif parameter.requires_grad:
            assert torch.equal(after[name], before[name])
    assert model.encoder.out[1].weight.grad.abs().max() > 1e-5


@pytest.mark.parametrize("count", range(1, 9))
def test_partners_are_other_images_with_the_same_slot_noise(count):
    noise = (
        Objective(None, CODAConfig())._draw(Batch(None, torch.zeros(count, 8, 2, 2)), 10).slot_noise
    )
    partner, _ = _partners(count)
    assert sorted(partner.tolist()) == list(range(count))
    assert count == 1 or (partner != torch.arange(count)).all()
    assert torch.equal(noise[partner], noise)
    assert len(noise.unique(dim=0)) == max(count // 2, 1)


@pytest.mark.parametrize("count", [1, 3])
def test_odd_batches_and_a_batch_of_one_train(pipeline, count):
    objective, batch, draws = setup(pipeline, count)
    assert all(g.isfinite().all() for g in gradients(objective, batch, 5, draws).values())
    assert (objective(batch, 5, draws).terms["contrast"] == 0) == (count == 1)


def test_mixed_precision_gives_nearly_the_same_gradients(pipeline):
    objective, batch, draws = setup(pipeline)
    exact = gradients(objective, batch, 5, draws)
    objective.zero_grad()
    with torch.autocast("cpu", torch.bfloat16):
        total = objective(batch, 5, draws).total
    total.backward()
    rough = {name: objective.model.get_parameter(name).grad for name in exact}
    flat = (torch.cat([g.flatten() for g in found.values()]) for found in (exact, rough))
    assert functional.cosine_similarity(*flat, dim=0) > 0.98


@pytest.mark.parametrize("registers", ["frozen", "none"])
def test_a_hidden_slot_is_as_good_as_absent(pipeline, registers):
    model = setup(pipeline, registers=registers)[0].model
    slots, latents = torch.randn(2, 3, 24), torch.randn(2, 4, 8, 8)
    keep = torch.tensor([[True, False, True], [False, False, False]])
    predicted = model.denoiser(latents, torch.tensor(500), model.condition(slots, keep))
    blank = model.registers if registers == "frozen" else torch.zeros(1, 24)
    for row, tokens in enumerate([torch.cat([slots[0, ::2], model.registers]), blank]):
        expected = model.denoiser.unet(latents[row, None], 500, tokens[None]).sample[0]
        torch.testing.assert_close(predicted[row], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("prediction", ["epsilon", "v_prediction"])
def test_registers_targets_and_sampling_equal_those_of_diffusers(make_pipeline, prediction):
    folder = make_pipeline(prediction)
    theirs = diffusers.StableDiffusionPipeline.from_pretrained(folder)
    theirs.scheduler = diffusers.DDIMScheduler.from_config(
        theirs.scheduler.config, clip_sample=False
    )
    model = setup(folder)[0].model
    torch.testing.assert_close(model.registers, theirs.encode_prompt("", "cpu", 1, False)[0][0])
    assert model.registers.shape == (77, 24)

    clean, noise, timesteps = (
        torch.randn(2, 4, 8, 8),
        torch.randn(2, 4, 8, 8),
        torch.tensor([7, 900]),
    )
    noised = model.denoiser.add_noise(clean, timesteps, noise)
    torch.testing.assert_close(noised.latents, theirs.scheduler.add_noise(clean, noise, timesteps))
    velocity = theirs.scheduler.get_velocity(clean, noise, timesteps)
    torch.testing.assert_close(noised.target, noise if prediction == "epsilon" else velocity)

    given, blank = (model.condition(torch.randn(2, 3, 24)) for _ in range(2))
    latents = model.denoiser.sample(noise, given, blank, steps=10, guidance=2.5)
    expected = theirs(
        prompt_embeds=given.tokens,
        negative_prompt_embeds=blank.tokens,
        latents=noise,
        num_inference_steps=10,
        guidance_scale=2.5,
        output_type="pt",
    ).images
    pictures = Pipeline(folder).autoencoder().decode(latents)
    torch.testing.assert_close(pictures, expected, atol=1e-4, rtol=0)


def test_watching_gives_the_attention_that_the_unet_uses(pipeline):
    model = setup(pipeline)[0].model
    layers = [m for n, m in model.denoiser.named_modules() if n.endswith("attn2")]
    used = []
    for layer in layers:  # this processor, unlike the fused one, computes the weights in the open
        layer.set_processor(diffusers.models.attention_processor.AttnProcessor())
        plain = layer.get_attention_scores
        layer.get_attention_scores = lambda *a, plain=plain: used.append(plain(*a)) or used[-1]
    condition = model.condition(torch.randn(1, 3, 24), torch.tensor([[True, False, True]]))
    with model.denoiser.record_attention() as seen:
        model.denoiser(torch.randn(1, 4, 8, 8), torch.tensor(5), condition)
    assert len(seen) == len(layers)
    torch.testing.assert_close(torch.cat(seen), torch.stack([w.mean((0, 1)) for w in used]))


def test_composition_takes_slot_j_from_image_b_plus_j():
    slots = torch.arange(3.0)[:, None, None].expand(3, 4, 1) + torch.arange(4)[:, None] / 10
    expected = [[(b + j) % 3 + j / 10 for j in range(4)] for b in range(3)]
    torch.testing.assert_close(composed(slots)[..., 0], torch.tensor(expected))
