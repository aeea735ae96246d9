"""Time 10,000 storms through 97 sub-basins, each with a pond, and measure the error of storm selection."""

import time
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import xarray as xr
from scipy.ndimage import gaussian_filter1d

from stormgen.flood import (
    FloodModel,
    Pond,
    SubBasin,
    build_peak_table,
    final_curve,
    flood_frequency,
    route_flood,
    select_storms,
)

STORM_COUNT = 10_000
SUBBASIN_COUNT = 97
MAIN_STEM_SUBBASIN_COUNT = 20
STORM_HOURS = 24
AREA_KM2 = 546.0


def create_model(rng: np.random.Generator) -> FloodModel:
    """Return a random tree network with the area of Greens Bayou: a main stem, and branches."""
    areas_km2 = rng.dirichlet(np.full(SUBBASIN_COUNT, 4)) * AREA_KM2
    subbasins = [SubBasin("0", float(areas_km2[0]))]
    for index in range(1, SUBBASIN_COUNT):
        downstream = index - 1 if index < MAIN_STEM_SUBBASIN_COUNT else rng.integers(index)
        subbasins.append(SubBasin(str(index), float(areas_km2[index]), str(downstream)))
    ponds = []
    for subbasin in subbasins:
        pond = Pond.from_orifice(subbasin.name, 40_000 * subbasin.area_km2, outlet_m3s=subbasin.area_km2)
        ponds.append(replace(pond, at=subbasin.name, local=True))
    return FloodModel(tuple(subbasins), tuple(ponds))


def create_storms(rng: np.random.Generator) -> xr.DataArray:
    """Return synthetic basin rain, at four storms per year, that varies in time and between sub-basins."""
    time_fractions = rng.dirichlet(np.full(STORM_HOURS, 0.3), STORM_COUNT)
    hyetographs_mm = time_fractions * (25 + rng.exponential(35, (STORM_COUNT, 1)))
    spatial_factors = np.exp(2 * gaussian_filter1d(rng.normal(size=(STORM_COUNT, SUBBASIN_COUNT)), 8))
    depths_mm = hyetographs_mm[:, :, None].astype(np.float32) * spatial_factors[:, None].astype(np.float32)
    coords = {
        "time": pd.date_range("2000-01-01T01:00", periods=STORM_HOURS, freq="h"),
        "basin": [str(index) for index in range(SUBBASIN_COUNT)],
        "rate_per_year": ("member", np.full(STORM_COUNT, 4 / STORM_COUNT)),
    }
    return xr.DataArray(depths_mm, coords, ("member", "time", "basin"), attrs={"observed_years": 20})


def time_routing(label: str, storms: xr.DataArray, model: FloodModel) -> xr.Dataset:
    start_wall_s = time.perf_counter()
    start_cpu_s = time.process_time()
    floods = route_flood(storms, model)
    cpu_s = time.process_time() - start_cpu_s
    print(f"{label}: {cpu_s:.1f} CPU s, {time.perf_counter() - start_wall_s:.1f} s elapsed")
    return floods


def report_selection_error(floods: xr.Dataset, storms: xr.DataArray, model: FloodModel) -> None:
    """Print the curve error of storms selected from `floods`, in a model that differs from `model`."""
    subbasins = tuple(
        replace(subbasin, curve_number=72, transform="nrcs", tc_h=2 * subbasin.tc_h)
        for subbasin in model.subbasins
    )
    external_floods = route_flood(storms, replace(model, subbasins=subbasins))
    expected_m3s = flood_frequency(external_floods, bounds=False).peak_m3s
    for count in (None, 200):
        selected = select_storms(floods, count)
        peaks = build_peak_table(external_floods).loc[selected.source_member].assign(member=selected.index)
        external_error = abs(final_curve(selected, peaks).peak_m3s / expected_m3s - 1).max()
        print(
            f"{len(selected)} storms: within {selected.attrs['curve_error']:.1%}; "
            f"{external_error:.1%} in another model"
        )


def main() -> None:
    warnings.simplefilter("ignore")
    rng = np.random.default_rng(0)
    project_model = create_model(rng)
    storms = create_storms(rng)
    # With every pond existing there is no project, so the network is routed once and not twice.
    existing_ponds = tuple(replace(pond, existing=True) for pond in project_model.ponds)
    existing_model = replace(project_model, ponds=existing_ponds)
    soil_subbasins = tuple(
        replace(subbasin, loss="soil-moisture", interflow=0.5) for subbasin in project_model.subbasins
    )
    soil_model = replace(existing_model, subbasins=soil_subbasins)

    time_routing("With the ponds, soil stores and interflow", storms, soil_model)
    time_routing("With the ponds", storms, existing_model)
    floods = time_routing("With and without them", storms, project_model)
    max_continuity_error = float(abs(floods.balance_error).max())
    print(f"{floods.sizes['hour']} steps; maximum continuity error {max_continuity_error:.1e}")

    fine_floods = route_flood(storms[:200], replace(existing_model, step_minutes=2))
    max_peak_change = float(abs(floods.peak_m3s / fine_floods.peak_m3s - 1).max())
    print(f"2-minute steps change 200 peaks by up to {max_peak_change:.2%}")
    report_selection_error(floods, storms, existing_model)


if __name__ == "__main__":
    main()
