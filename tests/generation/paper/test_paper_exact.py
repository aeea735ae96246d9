"""Training and sampling of a tiny generator of preset paper-exact, on a stub catalog."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch

from stormgen.errors import StormGenError
from stormgen.generation.controls import Controls
from stormgen.generation.paper.exact.examples import ExampleSampler
from stormgen.generation.paper.exact.generator import ExactGenerator
from stormgen.generation.paper.exact.objective import TrainingBudget
from stormgen.generation.paper.model import Conditioning
from stormgen.generation.preset import GenerationRequest
from stormgen.learning.training_loop import fit_network
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors


class StubCatalog:
    """A band of rain crosses a 12×20 tile every day. One corner is never observed."""

    path = "stub"

    def __init__(self, **splits):
        self.splits = splits
        self.tiles = {"a": (slice(0, 12), slice(4, 24))}
        hour, _, x = np.indices((200, 12, 24))
        self.rain = (np.maximum(4 - abs(x - 2 * (hour % 24)), 0) * (1 + hour / 200)).astype(np.float32)
        self.rain[:, :, :4] = np.nan
        self.rain[:, :2, -3:] = np.nan

    def fields(self, start_index, stop_index):
        return self.rain[start_index:stop_index].copy()

    def windows(self, split, hours, history_hours, stride):
        start_index, stop_index = self.splits.get(split, (0, 0))
        indices = np.arange(start_index + history_hours, stop_index, stride)
        lengths_h = np.minimum(hours, stop_index - indices)
        return pd.DataFrame({"tile": "a", "first_index": indices, "hours": lengths_h})


@pytest.fixture
def catalog():
    return StubCatalog(train=(0, 140), validation=(150, 200))


def create_generator(**settings):
    torch.manual_seed(0)
    defaults = {"width": 16, "layers": 2, "heads": 2, "guess_layers": 1, "evaluations": 6}
    return ExactGenerator(**defaults | settings)


def prepare_training(generator, catalog, is_fine_tuning=False):
    return generator.prepare_training([catalog], [], is_fine_tuning=is_fine_tuning, time_budget_s=1)


def sample_member(generator, history, hours=12, seed=0, **controls):
    sampler = generator.create_sampler(GenerationRequest(history, hours, Controls(**controls)))
    return sampler(np.random.default_rng(seed))


def test_examples_are_consecutive_hours_of_one_tile_inside_their_split(catalog):
    catalog.rain[:, 5, 10] = np.arange(200)  # This cell holds the hour index.
    sampler = ExampleSampler([catalog], "train", 32)
    rng = np.random.default_rng(0)
    untruncated_lengths_h = set()
    for _ in range(40):
        example = sampler.draw_example(rng)
        start_index = int(example.history[0, 5, 6])
        stop_index = int(example.future[-1, 5, 6]) + 1
        np.testing.assert_array_equal(example.history, catalog.rain[start_index : start_index + 6, :, 4:])
        np.testing.assert_array_equal(example.future, catalog.rain[start_index + 6 : stop_index, :, 4:])
        assert stop_index <= 140
        if stop_index < 140:
            untruncated_lengths_h.add(len(example.future))
    assert untruncated_lengths_h == {24, 36, 72}
    assert ExampleSampler([catalog], "train", 16).draw_example(rng).history.shape == (6, 12, 16)


def test_training_lowers_the_loss(catalog, monkeypatch):
    generator = create_generator()
    objective = prepare_training(generator, catalog)

    @torch.no_grad()
    def compute_total_loss():
        return sum(
            sum(objective.compute_losses(generator, np.random.default_rng(seed), 0)) for seed in range(4)
        )

    initial_loss = compute_total_loss()
    schedule = replace(
        generator.schedule, learning_rate=1e-2, warmup_updates=3, max_updates=40, validation_count=2
    )
    with monkeypatch.context() as patch:
        patch.setattr("stormgen.generation.paper.exact.objective.MICROBATCH_COUNT", 2)
        status = fit_network(generator, objective, schedule, time_budget_s=1e6)
    assert compute_total_loss() < 0.8 * initial_loss
    assert [update for update, _ in status.scores] == [20, 40]
    assert objective.compute_validation_score(generator) == min(score for _, score in status.scores)


def test_every_fourth_update_adds_ramped_losses_of_full_samples(catalog):
    generator = create_generator()
    objective = prepare_training(generator, catalog)
    denoising_only, early_ramp, end_of_ramp, after_ramp = (
        list(objective.compute_losses(generator, np.random.default_rng(1), step))
        for step in (2, 99, 999, 1999)
    )
    assert (len(denoising_only), len(end_of_ramp)) == (4, 8)
    assert 10 * early_ramp[1].item() == pytest.approx(end_of_ramp[1].item()) == after_ramp[1].item()
    end_of_ramp[1].backward()
    assert generator.denoising_network.patch_embedding.weight.grad.abs().sum() > 0
    assert generator.first_guess_network.patch_embedding.weight.grad is None


def test_entirely_missing_crop_has_zero_loss(catalog):
    generator = create_generator()
    objective = prepare_training(generator, StubCatalog(train=(0, 140)))
    catalog.rain[:] = np.nan
    objective.training = ExampleSampler([catalog], "train", 32)
    losses = objective.compute_losses(generator, np.random.default_rng(0), 3)
    assert [loss.item() for loss in losses] == [0] * 4
    assert objective.compute_validation_score(generator) is None


def test_descriptor_statistics_use_only_the_training_split_and_survive_fine_tuning(catalog):
    generator = create_generator()
    prepare_training(generator, catalog)
    catalog.rain[140:] *= 10
    reference = create_generator()
    prepare_training(reference, catalog)
    catalog.rain *= 10
    prepare_training(generator, catalog, is_fine_tuning=True)
    assert torch.equal(generator.descriptor_mean, reference.descriptor_mean)
    assert 4 < generator.descriptor_mean[DESCRIPTORS.index("peak_mm_h")].expm1() < 7


def test_record_without_episodes_is_refused():
    with pytest.raises(StormGenError, match="stub: the training period has no usable episode"):
        prepare_training(create_generator(), StubCatalog())


@pytest.mark.parametrize(
    ("time_budget_s", "has_cuda", "expected"),
    [
        (60, False, TrainingBudget(32, 1)),
        (5 * 3600, False, TrainingBudget(64, 9)),
        (48 * 3600, False, TrainingBudget(128, 16)),
        (2 * 3600, True, TrainingBudget(128, 16)),
    ],
)
def test_crop_grows_with_the_time_budget_to_the_papers_tile(time_budget_s, has_cuda, expected):
    assert TrainingBudget.from_time_budget(time_budget_s, validation_count=6, has_cuda=has_cuda) == expected


@pytest.mark.parametrize(("hours", "shape"), [(1, (3, 5)), (24, (37, 18)), (96, (9, 41))])
@pytest.mark.parametrize("missing_hours", [0, 3, 6])
def test_any_grid_duration_and_history_gives_valid_rain(hours, shape, missing_hours):
    history = np.ones((6, *shape))[:, ::-1]
    history[:missing_hours] = np.nan
    rain = sample_member(create_generator(evaluations=2), history, hours)
    assert (rain.shape, rain.dtype) == ((hours, *shape), np.float32)
    assert (rain >= 0).all()


def test_member_depends_only_on_its_random_generator_and_history():
    generator = create_generator()
    dry_history = np.zeros((6, 10, 17))
    torch_rng_state = torch.get_rng_state()
    member = sample_member(generator, dry_history)
    assert torch.equal(torch_rng_state, torch.get_rng_state())
    np.testing.assert_array_equal(member, sample_member(generator, dry_history))
    assert not np.array_equal(member, sample_member(generator, dry_history, seed=1))
    assert not np.array_equal(member, sample_member(generator, dry_history * np.nan))


def test_controls_are_met():
    requested = {"depth_mm": 9.0, "peak_mm_h": 14.0, "span_h": 8}
    rain = sample_member(create_generator(), np.ones((6, 20, 27)), **requested)
    assert Controls(**requested).find_unmet(compute_descriptors(rain)) == []


def test_guidance_of_zero_ignores_the_descriptors():
    generator = create_generator()
    conditioning = Conditioning(
        torch.ones(6, 9, 11), torch.full((6,), 5.0), torch.ones(4, 9, 11, dtype=torch.bool)
    )

    def draw_latent(inputs, guidance):
        return generator.create_latent_sampler(inputs, guidance)(np.random.default_rng(0))

    without_descriptors = draw_latent(conditioning.mask_descriptors(), guidance=1)
    assert torch.equal(draw_latent(conditioning, guidance=0), without_descriptors)
    assert not torch.allclose(draw_latent(conditioning, guidance=1), without_descriptors)


def test_settings_and_state_dict_rebuild_the_generator(catalog):
    generator = create_generator(guidance=2.0)
    prepare_training(generator, catalog)
    rebuilt = ExactGenerator(**json.loads(json.dumps(generator.get_settings())))
    rebuilt.load_state_dict(generator.state_dict())
    history = np.ones((6, 20, 27))
    np.testing.assert_array_equal(
        sample_member(rebuilt, history, depth_mm=5), sample_member(generator, history, depth_mm=5)
    )


@pytest.mark.parametrize("settings", [{"heads": 0}, {"heads": 3}, {"evaluations": 0}, {"guidance": np.nan}])
def test_invalid_settings_are_refused(settings):
    with pytest.raises(StormGenError, match="paper's transformer cannot have"):
        create_generator(**settings)
