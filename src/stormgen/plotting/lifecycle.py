"""An ensemble of continuations of one history, after Figure 1 of the StormGen paper."""

from collections.abc import Mapping

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from stormgen.plotting.maps import draw_map_rows
from stormgen.plurals import format_count
from stormgen.storms.descriptors import WET_THRESHOLD_MM, compute_hourly_curves

GENERATED_COLOUR = "#14808a"
OBSERVED_COLOUR = "#8c510a"
HISTORY_COLOUR = "#eeeeee"
_REFERENCE_STORM_COLOURS = ("#c2185b", "#5e35b1", OBSERVED_COLOUR)
_MAPPED_LEAD_HOURS = (-3, 0, 1, 3, 6, 10, 15, 21)


def draw_bands(ax: Axes, x: np.ndarray, members: np.ndarray, colour: str = GENERATED_COLOUR) -> None:
    """Draw the median of `members` (member, x) inside its 25 to 75% and 10 to 90% bands."""
    p10, p25, median, p75, p90 = np.percentile(members, [10, 25, 50, 75, 90], axis=0)
    ax.fill_between(x, p10, p90, color=colour, alpha=0.15, lw=0, label="10 to 90%")
    ax.fill_between(x, p25, p75, color=colour, alpha=0.3, lw=0, label="25 to 75%")
    ax.plot(x, median, color=colour, label=f"Median of {format_count(len(members), 'member')}")
    ax.spines[["top", "right"]].set_visible(False)


def plot_lifecycle(
    history: np.ndarray,
    members: np.ndarray,
    reference_storms: Mapping[str, np.ndarray],
    mapped_member_count: int = 2,
) -> Figure:
    """Plot maps and hourly curves of `members` (member, time, y, x) after `history` (time, y, x), in mm.

    `reference_storms` are named continuations (time, y, x) for comparison, such as the observed rain or
    storms generated with controls.
    """
    history_hours = len(history)
    lead_hours = np.arange(1 - history_hours, members.shape[1] + 1)
    history_end_index = history_hours - 1

    storms = {f"Member {index}": member for index, member in enumerate(members[:mapped_member_count])}
    storms.update(reference_storms)
    maps_height_inches = 1.5 * len(storms)
    figure = Figure((13, maps_height_inches + 3.2), layout="constrained")
    subfigures = figure.subfigures(2, squeeze=False, height_ratios=[maps_height_inches + 0.3, 2.9])
    map_figure, curve_figure = subfigures[:, 0]

    mapped_hours = [hour for hour in _MAPPED_LEAD_HOURS if hour in lead_hours]
    mapped_indices = np.add(mapped_hours, history_end_index)
    rows = {name: np.concatenate([history, storm])[mapped_indices] for name, storm in storms.items()}
    titles = [f"+{hour} h" if hour > 0 else f"History, {hour} h" for hour in mapped_hours]
    draw_map_rows(map_figure, rows, titles)

    def compute_curves(storm: np.ndarray) -> np.ndarray:
        """Return the grid mean in mm and the wet area in percent (2, time), from the start of the history."""
        return compute_hourly_curves(np.concatenate([history, storm])).T[:2] * [[1], [100]]

    member_curves = np.stack([compute_curves(member) for member in members], 1)
    labels = ("Grid mean, mm/h", f"Area over {WET_THRESHOLD_MM} mm, %")
    for index, (ax, label) in enumerate(zip(curve_figure.subplots(1, 2), labels, strict=True)):
        ax.axvspan(lead_hours[0], 0, color=HISTORY_COLOUR, label="History")
        draw_bands(ax, lead_hours, member_curves[index])
        for (name, storm), colour in zip(reference_storms.items(), _REFERENCE_STORM_COLOURS, strict=False):
            curve = compute_curves(storm)[index]
            ax.plot(lead_hours[history_end_index:], curve[history_end_index:], "--", color=colour, label=name)
        ax.set(xlabel="Lead time, h", ylabel=label, xlim=(lead_hours[0], lead_hours[-1]), ylim=(0, None))
    curve_figure.legend(*ax.get_legend_handles_labels(), loc="outside right center", frameon=False)
    return figure
