"""Training and adapting generators, from a catalog to generated storms."""

from functools import partial

import numpy as np
import pytest
import torch
from helpers import make_rain
from scipy.ndimage import gaussian_filter

import stormgen
from stormgen import StormGenError
from stormgen.generation.fast.climatology_fit import fit_climatology
from stormgen.generation.fast.generator import FastGenerator
from stormgen.generation.model import PRESETS
from stormgen.generation.paper.exact.generator import ExactGenerator
from stormgen.generation.training_data import RainBlock, load_blocks
from stormgen.generation.training_range import TrainingRange
from stormgen.learning.training_loop import TrainingSchedule, fit_network


def simulate_rain(hours=600, gain=1.0):
    """Return showers (hours, 32, 40) that move east at two cells per hour, with a 40-hour wet-dry cycle."""
    rng = np.random.default_rng(0)
    noise = gaussian_filter(rng.standard_normal((hours, 32, 40)), (1, 2, 2), mode="wrap")
    advected = np.stack([np.roll(field, 2 * hour, 1) for hour, field in enumerate(noise / noise.std())])
    cycle = 2.5 * np.sin(np.arange(hours) * np.pi / 20)
    return gain * (advected - 2.5 + cycle[:, None, None]).clip(0) ** 2


@pytest.fixture(scope="module")
def catalog(tmp_path_factory):
    return stormgen.build_catalog(make_rain(simulate_rain()), tmp_path_factory.mktemp("train") / "catalog")


@pytest.fixture
def small_climatology_sample(monkeypatch):
    """Fit the climatology to one window per block and size, for tests that do not assert on its values."""
    monkeypatch.setattr(
        "stormgen.generation.fast.climate_generator.fit_climatology",
        lambda blocks, sample_hours: fit_climatology(blocks, sample_hours=1),
    )


@pytest.mark.usefixtures("small_climatology_sample")
@pytest.mark.parametrize("preset", ["fast", "paper", "paper-exact"])
def test_commands_train_a_model_and_generate_from_it(cli, catalog, tmp_path, monkeypatch, preset):
    # Validation with the default 64 evaluations takes 20 seconds.
    monkeypatch.setitem(PRESETS, "paper-exact", partial(ExactGenerator, evaluations=4))
    model_path = tmp_path / "model.safetensors"
    storms_path = tmp_path / "storms.nc"
    assert cli("train", catalog.path, "--minutes", 0.02, "--preset", preset, "--out", model_path)[0] == 0
    options = ["--at", "2020-06-01T10:00", "--hours", 4, "--members", 1, "--depth", 2, "--model", model_path]
    assert cli("generate", catalog.path / "rain.nc", *options, "--out", storms_path)[0] == 0
    storms = stormgen.open_rain(storms_path)
    assert storms.attrs["preset"] == preset
    assert storms.values.sum(1).mean() == pytest.approx(2, rel=0.01)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model.safetensors", "storms.nc"]


def test_training_lowers_the_pattern_networks_validation_score(catalog):
    torch.manual_seed(0)
    generator = FastGenerator(widths=(16, 16))
    blocks = load_blocks([catalog], "train", time_budget_s=1)
    objective = generator.prepare_training([catalog], blocks, is_fine_tuning=False, time_budget_s=1)
    with torch.no_grad():
        initial_score = objective.compute_validation_score(generator)
    schedule = TrainingSchedule(5e-3, 1e-3, 2, 0, 0.5, max_updates=25, validation_count=1, muon=True)
    _, final_score = fit_network(generator, objective, schedule, time_budget_s=1e6).scores[-1]
    assert final_score < 0.8 * initial_score


def test_adapting_learns_the_new_climate_and_retains_earlier_training_records(tmp_path):
    rain = simulate_rain(3000, gain=4)
    wet_catalog = stormgen.build_catalog(make_rain(rain), tmp_path / "wet")
    shipped = stormgen.load_model()
    adapted_path = tmp_path / "adapted.safetensors"
    adapted = stormgen.train(wet_catalog, adapted_path, minutes=0.02, start_from=shipped)

    def compute_long_run_mean(model):
        dry_history = make_rain(np.zeros((6, 32, 40)))
        return stormgen.generate(dry_history, hours=72, members=12, model=model).values[:, 24:].mean()

    assert compute_long_run_mean(shipped) < 0.4 * rain.mean()
    assert 0.6 * rain.mean() < compute_long_run_mean(adapted_path) < 1.3 * rain.mean()
    assert adapted.training[:-1] == shipped.training


@pytest.mark.usefixtures("small_climatology_sample")
def test_interrupted_run_resumes_only_with_the_same_arguments(catalog, tmp_path, monkeypatch):
    schedule = TrainingSchedule(1e-3, 1e-4, 1, 0, 0.9, max_updates=4, validation_count=1, muon=True)
    monkeypatch.setattr("stormgen.learning.training_loop.CHECKPOINT_INTERVAL_S", 0)
    monkeypatch.setattr(FastGenerator, "schedule", schedule)
    monkeypatch.setitem(PRESETS, "fast", partial(FastGenerator, widths=(16, 16)))
    output_path = tmp_path / "model.safetensors"
    updates = []

    def interrupt_at_update_2(done, total, note):
        updates.append(note.split(",")[0])
        if updates[-1] == "update 2":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        stormgen.train(catalog, output_path, minutes=2, progress=interrupt_at_update_2)
    assert not output_path.exists()
    with pytest.raises(StormGenError, match="unfinished run"):
        stormgen.train(catalog, output_path, minutes=2, seed=1)
    stormgen.train(catalog, output_path, minutes=2, progress=interrupt_at_update_2)
    assert updates == ["update 1", "update 2", "update 3", "update 4"]
    assert [path.name for path in tmp_path.iterdir()] == ["model.safetensors"]


def test_invalid_training_arguments_are_refused(catalog, tmp_path):
    coarse = stormgen.build_catalog(make_rain(simulate_rain(200), cell_km=6), tmp_path / "coarse", cell_km=6)
    for catalogs, options, reason in [
        (catalog, {"out": tmp_path / "model.pt"}, "safetensors"),
        (catalog, {"minutes": 0}, "above zero"),
        (catalog, {"preset": "huge"}, "one of fast, cascade, paper"),
        (catalog, {"preset": "paper", "start_from": "shipped"}, "Omit `preset`"),
        ([catalog, coarse], {}, "cell_km=3"),
        (tmp_path, {}, "not a catalog"),
    ]:
        with pytest.raises(StormGenError, match=reason):
            stormgen.train(catalogs, **options)


def test_missing_cells_do_not_lower_the_training_range():
    rain = np.full((30, 32, 32), np.nan, "f2")
    rain[:, :16, :16] = 2
    training_range = TrainingRange.from_blocks([RainBlock(rain)], wet_mean_mm_h=2.0)
    assert training_range.depth_mm[5][2] == 12
    assert training_range.wet_fraction[5] == 1
    assert training_range.side_cells == 16


def test_rebuilding_a_catalog_preserves_a_model_saved_in_it(tmp_path):
    rain = make_rain(simulate_rain(200))
    stormgen.build_catalog(rain, tmp_path / "catalog")
    model_path = tmp_path / "catalog/user.safetensors"
    model_path.write_text("weights")
    for _ in range(2):
        stormgen.build_catalog(rain, tmp_path / "catalog")
        assert model_path.read_text() == "weights"
