"""The features that all.py times. `{n}` is the input size; all_work.py creates each input that is named."""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Feature:
    """One row of the table.

    `size` is the smaller of the two input sizes, or 0 if the input is fixed. `baselines` maps keys of
    all_work.BASELINES to their labels. `max_seconds` and `max_memory_mb` are targets, or 0 for none.
    """

    size: int
    unit: str
    command: str
    api: str = ""
    baselines: dict[str, str] = field(default_factory=dict)
    max_seconds: float = 0
    max_memory_mb: float = 0


DAYS_UNIT = "days of 900×900"
YEARS_UNIT = "years of 12×16"
STORMS_UNIT = "storms of 128×128"
TRAINING_UNIT = "a budget of 3 s"
DAYS_BASELINES = {"read_days": "Decoding"}
GREENS_BASIN = "data/basins/P_Greens_Bayou_Watershed.shp"
ATLAS_TABLE = "data/formats/atlas14/nashville_All_Depth_English_PDS.csv"
CANCE_DIRECTORY = "data/cance_2014"
HARVEY_DIRECTORY = "data/harvey_2017"
HARVEY_RADAR = f"{HARVEY_DIRECTORY}/mrms_10km.nc"
OBSERVED_TIME = "2019-06-10T17:50"
HMS_MODEL = "data/reference/hms_scs/SEP3.basin"
TRAINING_OPTIONS = "--minutes 0.05 --from shipped --out out/m.safetensors"

FEATURES = {
    "help": Feature(0, "none", "--help", max_seconds=0.5),
    "info-one": Feature(0, "one file of 24×900×900", "info days1", max_seconds=2),
    "generate-one": Feature(0, "one member", "generate history.nc --members 1 --out out/s.nc", max_seconds=5),
    "demo": Feature(0, "none", "demo --out out/demo", max_seconds=60),
    "info": Feature(1, DAYS_UNIT, "info days{n}", "sg.summarize(sg.open_rain('days{n}'))", DAYS_BASELINES),
    "convert": Feature(
        1,
        DAYS_UNIT,
        "convert days{n} --cell-km 3 --out out/r.nc",
        "sg.write_rain(sg.convert(sg.open_rain('days{n}'), 3), 'out/r.nc')",
        DAYS_BASELINES,
        max_memory_mb=2000,
    ),
    "basin-rain": Feature(
        2,
        "hours of MRMS GRIB",
        f"basin-rain grib{{n}} --basin {GREENS_BASIN} --out out/r.csv",
        f"sg.basin_rain(sg.open_rain('grib{{n}}'), sg.open_basin('{GREENS_BASIN}'))",
        {"read_grib": "Decoding"},
    ),
    "plot": Feature(
        10,
        STORMS_UNIT,
        "plot storms{n}.nc --out out/p.png",
        "sg.plot(sg.open_rain('storms{n}.nc')).savefig('out/p.png')",
    ),
    "catalog": Feature(
        1,
        DAYS_UNIT,
        "catalog days{n} --out out/c",
        "sg.build_catalog(sg.open_rain('days{n}'), 'out/c')",
        DAYS_BASELINES,
    ),
    "train": Feature(0, TRAINING_UNIT, f"train german {TRAINING_OPTIONS}"),
    "generate": Feature(
        5,
        STORMS_UNIT,
        "generate history.nc --members {n} --out out/s.nc",
        "sg.generate(sg.open_rain('history.nc'), members={n}, out='out/s.nc')",
        {"paper_generator": "The paper's network", "steps": "STEPS"},
        max_memory_mb=2000,
    ),
    "generate-basin": Feature(
        3,
        STORMS_UNIT,
        f"generate --basin {GREENS_BASIN} --basin-depth 200 --members {{n}} --out out/s.nc",
        f"sg.generate(basin='{GREENS_BASIN}', basin_depth_mm=200, members={{n}}, out='out/s.nc')",
    ),
    "generate-variants": Feature(
        3,
        STORMS_UNIT,
        f"generate observed.nc --at {OBSERVED_TIME} --variants --members {{n}} --out out/s.nc",
        f"sg.generate(sg.open_rain('observed.nc'), at='{OBSERVED_TIME}', variants=True, "
        f"members={{n}}, out='out/s.nc')",
    ),
    "transpose": Feature(
        3,
        "storms of 150×150, to their maxima",
        f"transpose iowa{{n}} --basin {GREENS_BASIN} --out out/s.nc",
        f"sg.transpose_storms(sg.open_rain('iowa{{n}}'), '{GREENS_BASIN}', out='out/s.nc')",
    ),
    "transpose-random": Feature(
        50,
        "positions of one storm",
        f"transpose iowa1 --basin {GREENS_BASIN} --placement random --members {{n}} --out out/s.nc",
        f"sg.transpose_storms(sg.open_rain('iowa1'), '{GREENS_BASIN}', placement='random', "
        f"members={{n}}, out='out/s.nc')",
    ),
    "augment": Feature(
        4,
        STORMS_UNIT,
        "augment german --storms {n} --out out/s.nc",
        "sg.augment('german', {n}, out='out/s.nc')",
        {"paper_generator": "The paper's network"},
    ),
    "augment-sst": Feature(
        20,
        STORMS_UNIT,
        "augment german --storms {n} --method sst --out out/s.nc",
        "sg.augment('german', {n}, method='sst', out='out/s.nc')",
    ),
    "verify": Feature(
        4,
        f"{STORMS_UNIT}; the API draws nothing",
        "verify transposed{n}.nc --against german --out out/v",
        "sg.verify(sg.open_rain('transposed{n}.nc'), sg.open_catalog('german'))",
    ),
    **{
        f"frequency-{method}": Feature(
            5,
            YEARS_UNIT,
            f"frequency climate{{n}}.nc --basin basin.geojson --method {method} --out out/f.csv",
            f"sg.rainfall_frequency(sg.open_rain('climate{{n}}.nc'), 'basin.geojson', 24, "
            f"sg.FrequencySettings(method='{method}'))",
            {"read_climate": "Decoding"},
            max_memory_mb=2000,
        )
        for method in ("generated", "sst", "pot")
    },
    "frequency-scenarios": Feature(
        200,
        "generated scenarios",
        "frequency climate5.nc --basin basin.geojson --scenarios {n} "
        "--scenarios-out out/s.nc --out out/f.csv",
        "sg.scenarios(sg.rainfall_frequency(sg.open_rain('climate5.nc'), 'basin.geojson'), "
        "count={n}, out='out/s.nc')",
    ),
    "rainyday": Feature(
        0,
        "`frequency` on 1,098 daily files",
        "frequency rainyday/rain --basin rainyday/basin.shp --method sst --out out/f.csv",
        baselines={"rainyday": "RainyDay, from its recorded time"},
    ),
    "design": Feature(
        24,
        "hours in 5-minute steps",
        f"design --atlas14 {ATLAS_TABLE} --hours {{n}} --step-minutes 5 --out out/d.csv",
        f"sg.design_storm('{ATLAS_TABLE}', hours={{n}}, step_minutes=5)",
    ),
    "scale": Feature(
        10,
        STORMS_UNIT,
        f"design storms{{n}}.nc --depth 200 --basin {GREENS_BASIN} --out out/s.nc",
        f"sg.scale_storms(sg.open_rain('storms{{n}}.nc'), "
        f"sg.open_basin('{GREENS_BASIN}'), 200, out='out/s.nc')",
        {"read_storms": "Decoding"},
    ),
    "flood": Feature(
        10,
        STORMS_UNIT,
        "flood storms{n}.nc --model model.toml --out out/f",
        "sg.route_flood(sg.open_rain('storms{n}.nc'), 'model.toml')",
        {"read_storms": "Decoding"},
    ),
    "flood-hms": Feature(
        10,
        STORMS_UNIT,
        f"flood storms{{n}}.nc --model {HMS_MODEL} --basin {GREENS_BASIN} --out out/f",
        f"sg.route_flood(sg.open_rain('storms{{n}}.nc'), "
        f"sg.read_flood_model('{HMS_MODEL}', basin='{GREENS_BASIN}'))",
        {"read_storms": "Decoding"},
    ),
    "flood-calibrate": Feature(
        0,
        "four months",
        f"flood-calibrate {CANCE_DIRECTORY}/rain.nc --model cance.toml "
        f"--flow {CANCE_DIRECTORY}/discharge.csv --out out/f",
        f"sg.calibrate_flood(sg.open_rain('{CANCE_DIRECTORY}/rain.nc'), 'cance.toml', "
        f"'{CANCE_DIRECTORY}/discharge.csv')",
    ),
    "flood-curve": Feature(
        30,
        "peaks",
        "flood-curve peaks{n}.csv peaks{n}.csv --out out/c.csv",
        "sg.final_curve('peaks{n}.csv', 'peaks{n}.csv')",
    ),
    "export": Feature(
        10,
        f"{STORMS_UNIT}, for RAS",
        f"export storms{{n}}.nc --format ras --basin {GREENS_BASIN} --to-crs EPSG:2278 --out out/e",
        f"sg.export('storms{{n}}.nc', 'out/e', 'ras', '{GREENS_BASIN}', to_crs='EPSG:2278')",
        {"read_storms": "Decoding"},
    ),
    "analogs": Feature(
        1,
        YEARS_UNIT,
        "analogs episodes{n} --basin basin.geojson --candidates 1000 --out out/a",
        "sg.find_analogs('episodes{n}', sg.open_basin('basin.geojson'), "
        "settings=sg.AnalogSettings(candidates=1000))",
    ),
    "correct": Feature(
        12,
        "hours of IMERG, two members",
        "correct imerg{n} --members 2 --out out/r.nc",
        "sg.correct(sg.open_rain('imerg{n}'), members=2, out='out/r.nc')",
    ),
    "correct-gauges": Feature(
        10,
        "gauges on 48 hours of IMERG",
        "correct imerg48 --gauges gauges{n}.csv --gauge-shift-hours 0 --members 2 --out out/r.nc",
        "sg.correct(sg.open_rain('imerg48'), gauges='gauges{n}.csv', gauge_shift_hours=0, "
        "members=2, out='out/r.nc')",
    ),
    "downscale": Feature(
        12,
        "wet hours, to 184×200",
        "downscale coarse{n}.nc --factor 8 --out out/r.nc",
        "sg.downscale(sg.open_rain('coarse{n}.nc'), factor=8, out='out/r.nc')",
        {"paper_downscaler": "The paper's network", "rainfarm": "RainFARM, not writing"},
    ),
    "train-corrector": Feature(
        0,
        TRAINING_UNIT,
        f"train-corrector imerg120 --radar {HARVEY_RADAR} {TRAINING_OPTIONS}",
    ),
    "train-downscaler": Feature(
        0, TRAINING_UNIT, f"train-downscaler {CANCE_DIRECTORY}/rain.nc {TRAINING_OPTIONS}"
    ),
    "study": Feature(
        5, YEARS_UNIT, "study study{n}.toml --out out/s", "sg.run_study('study{n}.toml', 'out/s')"
    ),
}
