"""`generate` with the shipped model, through the API and the command."""

import numpy as np
import pytest
import torch
import xarray as xr
from helpers import make_rain

import stormgen
from stormgen import StormGenError, StormGenWarning, generate
from stormgen.generation.controls import Controls
from stormgen.generation.fast.hourly_statistics import ROUGHNESS, compute_conditioning_curves
from stormgen.generation.fast.series_sampler import SeriesSampler
from stormgen.generation.members import generate_members
from stormgen.generation.preset import GenerationRequest
from stormgen.learning.thread_pool import use_thread_count
from stormgen.storms.descriptors import DESCRIPTORS, compute_descriptors
from stormgen.storms.motion import motion
from stormgen.storms.schema import NoRates, StormMethod, get_provenance, get_rate_status


@pytest.fixture(scope="module")
def model():
    return stormgen.load_model()


def make_shower(hours=6, shape=(40, 56), velocity=(0, 3), start=(20, 8)):
    """Return a circular shower that moves from the cell `start` at `velocity` (y, x) in cells per hour."""
    y, x = np.indices(shape)
    hour = np.arange(hours)[:, None, None]
    distance = np.hypot(y - start[0] - velocity[0] * hour, x - start[1] - velocity[1] * hour)
    return (6 * (1 - distance / 9)).clip(0).astype("f4")


def test_member_depends_only_on_the_seed_and_its_index(model):
    rain = make_rain(make_shower())
    original_thread_count = torch.get_num_threads()
    two_members = generate(rain, members=2, hours=5, seed=7, model=model)
    torch.set_num_threads(3)
    try:
        five_members = generate(rain, members=5, hours=5, seed=7, model=model)
        assert torch.get_num_threads() == 3
    finally:
        torch.set_num_threads(original_thread_count)
    np.testing.assert_array_equal(two_members, five_members[:2])
    assert not np.array_equal(five_members[0], five_members[1])
    assert not np.array_equal(two_members, generate(rain, members=2, hours=5, seed=8, model=model))


@pytest.mark.parametrize("controls", [Controls(), Controls(depth_mm=2, active_h=5)])
def test_member_does_not_depend_on_the_rest_of_its_batch(model, controls):
    request = GenerationRequest(np.full((6, 12, 20), np.nan, "f4"), 12, controls)
    assert model.generator.create_sampler(request).locate_batch(10) == range(8, 12)

    def draw_members(indices):
        return np.stack([rain for rain, _ in generate_members(model.generator, request, 0, indices)])

    all_members = draw_members(range(11))
    assert len(np.unique(all_members.any((2, 3)), axis=0)) > 2  # The members have different dry hours.
    np.testing.assert_array_equal(draw_members([10, 5, 1]), all_members[[10, 5, 1]])


def test_lone_member_on_two_threads_is_the_first_member_of_an_ensemble(model):
    request = GenerationRequest(make_shower(6, (128, 128)), 3, Controls())
    with use_thread_count(2):
        lone, first = (next(generate_members(model.generator, request, 0, range(n)))[0] for n in (1, 2))
    np.testing.assert_array_equal(lone, first)


def test_batch_size_changes_a_member_by_rounding_only(model, monkeypatch):
    monkeypatch.setenv("STORMGEN_PRECISION", "float32")
    sampler = model.generator.create_sampler(GenerationRequest(make_shower(), 3, Controls()))
    batched = sampler.sample_batch([np.random.default_rng(index) for index in range(4)])
    np.testing.assert_allclose(batched[2], sampler(np.random.default_rng(2)), rtol=0.005, atol=0.005)


@pytest.mark.parametrize("checkpoint_interval_s", [0, 1e9])
def test_interrupted_run_resumes_from_its_last_checkpoint(
    model, tmp_path, monkeypatch, checkpoint_interval_s
):
    monkeypatch.setattr("stormgen.runtime.checkpoints.CHECKPOINT_INTERVAL_S", checkpoint_interval_s)
    options = {"members": 7, "hours": 2, "shape": (8, 12), "model": model}
    out = tmp_path / "storms.nc"

    def interrupt_inside_a_batch(done, total, note):
        if done == 5:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        generate(out=out, progress=interrupt_inside_a_batch, **options)
    has_checkpoint = checkpoint_interval_s == 0
    assert [path.name for path in tmp_path.iterdir()] == ["storms.nc.resume"] * has_checkpoint
    if has_checkpoint:
        with pytest.raises(StormGenError, match="unfinished run with other inputs"):
            generate(out=out, depth_mm=1, **options)
    counts = []
    resumed = generate(out=out, progress=lambda done, *_: counts.append(done), **options)
    assert counts[0] == (6 if has_checkpoint else 1)
    np.testing.assert_array_equal(resumed, generate(**options))
    assert list(tmp_path.iterdir()) == [out]


@pytest.mark.parametrize("velocity", [(0, 6), (-5, 0), (4, -4)])
def test_members_continue_the_historys_motion(model, velocity):
    start = np.array([32, 40]) - 5 * np.array(velocity)
    observed = make_shower(7, (64, 80), velocity, start)
    mean_field = generate(make_rain(observed[:6]), members=12, hours=1, model=model).values[:, 0].mean(0)
    assert np.corrcoef(mean_field.ravel(), observed[6].ravel())[0, 1] > 0.6
    assert motion(np.stack([observed[5], mean_field]))[1] == pytest.approx(velocity, abs=2.5)


@pytest.mark.parametrize("shape", [(1, 1), (3, 7), (33, 70)])
@pytest.mark.parametrize("history_type", ["none", "one hour", "dry", "gaps"])
def test_depth_is_met_for_any_grid_and_history(model, shape, history_type):
    values = np.random.default_rng(0).gamma(0.3, 1, (6, *shape)).astype("f4")
    match history_type:
        case "one hour":
            values = values[-1:]
        case "dry":
            values[:] = 0
        case "gaps":
            values[[2, 5], :, : shape[1] // 2 + 1] = np.nan
    history = None if history_type == "none" else make_rain(values)
    storms = generate(history, shape=shape, members=2, hours=4, depth_mm=2, model=model)
    assert storms.shape == (2, 4, *shape)
    assert (storms.values >= 0).all()
    np.testing.assert_allclose(storms.values.sum(1).mean((1, 2)), 2, rtol=0.01)


def test_all_six_controls_are_met_and_recorded(model):
    requested = dict(zip(DESCRIPTORS, (9, 30, 14, 12, 2.2, 0.6), strict=True))
    storms = generate(make_rain(make_shower()), members=4, model=model, **requested)
    actual = compute_descriptors(storms.values)
    for name, tolerance in zip(DESCRIPTORS, (0.01, 0.2, 1 / 14, 0.1, 0.1, 0.1), strict=True):
        np.testing.assert_allclose(actual[name], requested[name], rtol=tolerance)
        np.testing.assert_allclose(storms[name], actual[name])
        assert (storms[f"asked_{name}"] == requested[name]).all()
    assert storms.max() <= 30
    assert ((storms > 29).sum(("time", "y", "x")) <= 3).all()
    assert storms["stress_test"].all()
    assert get_rate_status(storms) is NoRates.STRESS_TEST


def test_uncontrolled_members_differ_and_their_storms_end(model):
    storms = generate(make_rain(make_shower()), members=16, hours=96, model=model)
    table = stormgen.storm_table(storms)
    assert table["depth_mm"].max() > 3 * table["depth_mm"].min()
    assert (~table["censored"]).mean() > 0.6
    assert table["first_storm_end_h"].nunique() > 8
    assert table["weight"].sum() == pytest.approx(1)
    assert not table["stress_test"].any()


def test_storm_set_records_its_provenance(model):
    storms = generate(make_rain(make_shower(), product="test radar"), members=1, hours=1, model=model)
    provenance = get_provenance(storms)
    assert provenance.method is StormMethod.GENERATED
    assert provenance.model == "shipped"
    assert provenance.source == "test radar"
    assert get_rate_status(storms) is NoRates.UNVALIDATED_MODEL


def test_constant_curves_give_stationary_rain_for_four_days(model, monkeypatch):
    curves = np.tile([0.4, 0.3, 12, 0.12], (96, 1))
    velocities = np.tile([2.0, 5.0], (102, 1))
    monkeypatch.setattr(SeriesSampler, "draw_series", lambda *_: (curves, velocities))
    rain = generate(members=4, hours=96, shape=(48, 64), model=model).values
    for day in np.split(rain, 4, 1):
        roughness = compute_conditioning_curves(np.concatenate(day))[:, ROUGHNESS]
        assert roughness.mean() == pytest.approx(0.12, rel=0.3)
    total_mm = rain.sum((0, 1))
    assert 0.7 < total_mm[8:-8, 8:-8].mean() / total_mm.mean() < 1.3


@pytest.mark.parametrize("name", ["storms.nc", "storms.zarr"])
def test_output_file_equals_the_in_memory_result(model, tmp_path, name):
    rain = make_rain(make_shower())
    expected = generate(rain, members=3, hours=4, model=model)
    generate(rain, members=3, hours=4, model=model, out=tmp_path / name).close()
    with xr.open_dataset(tmp_path / name) as stored:
        np.testing.assert_array_equal(stored["precipitation"], expected)
        np.testing.assert_array_equal(stored["x"], rain["x"])
        np.testing.assert_array_equal(stored["depth_mm"], expected["depth_mm"])
        assert stored["time"][0] == rain["time"][-1] + np.timedelta64(1, "h")


def test_history_with_another_cell_size_is_regridded(model):
    fine_rain = make_rain(make_shower().repeat(3, 1).repeat(3, 2), cell_km=1)
    storms = generate(fine_rain, members=1, hours=2, model=model)
    assert storms.shape == (1, 2, 40, 56)
    assert stormgen.Grid.from_rain(storms).cell_km == 3


def test_at_selects_the_hours_that_end_at_that_time(model):
    rain = make_rain(make_shower(9))
    storms = generate(rain, at="2020-06-01T09:00+02:00", members=1, hours=2, model=model)
    np.testing.assert_array_equal(storms, generate(rain[1:7], members=1, hours=2, model=model))


@pytest.mark.parametrize(("gain", "controls"), [(200, {}), (1, {"depth_mm": 300})])
def test_training_range_warning_is_recorded_in_the_output(model, gain, controls):
    with pytest.warns(StormGenWarning, match="far outside the training range"):
        storms = generate(make_rain(gain * make_shower()), members=1, model=model, **controls)
    assert storms["outside_training_range"].all()
    assert "far outside" in storms.attrs["cautions"]
    assert " ".join(get_provenance(storms).warnings) == storms.attrs["cautions"]


@pytest.mark.parametrize(
    ("values", "options", "reason"),
    [
        (make_shower() * np.nan, {}, "all missing"),
        (make_shower(), {"at": "2021-01-01T00:00"}, "outside the record"),
        (make_shower(), {"at": "01/06/2020"}, "ISO 8601"),
        (make_shower(), {"at": ""}, "ISO 8601"),
        (make_shower(), {"hours": 97}, "1 to 96"),
        (make_shower(), {"members": 0}, "`members`"),
        (make_shower(), {"extreme": True, "depth_mm": 3}, "Omit either it or depth_mm=3"),
        (np.stack([make_shower(), make_shower()]), {}, r"history\.isel\(member="),
    ],
)
def test_invalid_requests_are_refused(model, values, options, reason):
    with pytest.raises(StormGenError, match=reason):
        generate(make_rain(values), model=model, **options)


def test_command_error_is_one_line_and_preserves_existing_files(cli, tmp_path):
    history_path = tmp_path / "my rain é.nc"
    output_path = tmp_path / "storms.nc"
    stormgen.write_rain(make_rain(make_shower()), history_path)
    assert cli("generate", history_path, "--members", 1, "--hours", 2, "--out", output_path)[0] == 0
    original_contents = history_path.read_bytes(), output_path.read_bytes()
    for options, reason in (
        (["--depth", 500, "--peak", 2, "--out", output_path], "--depth 500, --peak 2 cannot be met"),
        (["--out", history_path], "--out"),
        (["--model", history_path, "-o", output_path], "not a StormGen storm generator"),
    ):
        exit_code, _, stderr = cli("generate", history_path, *options)
        assert (exit_code, stderr.count("\n")) == (1, 1)
        assert reason in stderr
    assert (history_path.read_bytes(), output_path.read_bytes()) == original_contents


def test_command_requires_a_valid_history_member(cli, tmp_path):
    history_path = tmp_path / "ensemble.nc"
    stormgen.write_rain(make_rain(np.stack([make_shower(), make_shower()])), history_path)
    command = ["generate", history_path, "--members", 1, "--hours", 1, "--out", tmp_path / "storms.nc"]
    assert "--history-member" in cli(*command)[2]
    assert "no member 2" in cli(*command, "--history-member", 2)[2]
    assert cli(*command, "--history-member", 1)[0] == 0


def test_harvey_is_continued_on_the_papers_tile(cli, shared, tmp_path):
    exit_code, _, stderr = cli(
        "generate", shared / "harvey_2017/mrms_4km", "--bbox=-97.46,28.42,-93.42,31.92",
        "--at", "2017-08-26T02:00", "--members", 2, "--out", tmp_path / "harvey.nc",
    )  # fmt: skip
    assert exit_code == 0, stderr
    storms = stormgen.open_rain(tmp_path / "harvey.nc")
    assert storms.attrs["preset"] == "cascade"
    assert not storms["outside_training_range"].any()
    assert storms.shape == (2, 24, 131, 132)
    assert storms["time"][0] == np.datetime64("2017-08-26T03:00")
    assert np.isfinite(storms.values).all()


def test_one_valid_cell_is_not_extrapolated_to_the_whole_grid(model):
    one_cell = np.full((6, 48, 48), np.nan)
    one_cell[:, 20, 20] = 2
    with pytest.warns(StormGenWarning, match="covers 0%"):
        from_one_cell = generate(make_rain(one_cell), members=12, hours=2, model=model)
    from_all_cells = generate(make_rain(np.full((6, 48, 48), 2.0)), members=12, hours=2, model=model)
    assert from_one_cell["depth_mm"].median() < from_all_cells["depth_mm"].median() / 10


def test_clutter_is_not_continued(model):
    history = np.zeros((6, 30, 30))
    history[:, 10, 10] = 90
    with pytest.warns(StormGenWarning, match="6 cell-hours"):
        storms = generate(make_rain(history), members=8, hours=1, model=model)
    assert storms["peak_mm_h"].median() < 0.5


def test_descriptors_are_dropped_when_the_grid_changes(model):
    storms = generate(make_rain(make_shower()), members=1, hours=2, model=model)
    assert "depth_mm" in stormgen.convert(storms, 3).coords
    coarsened = stormgen.convert(storms, 6)
    cropped = stormgen.convert(storms, bbox=(-95.5, 29.7, -95, 30.2))
    for converted in (coarsened, cropped):
        assert {"depth_mm", "peak_mm_h", "weight"} & set(converted.coords) == {"weight"}
