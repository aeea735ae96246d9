"""`episodes.csv`: the episode list that users read, and edit to exclude episodes."""

from enum import StrEnum
from pathlib import Path

import pandas as pd

from stormgen.errors import Parameter, StormGenError
from stormgen.runtime import read_csv, write_csv

# Spreadsheets save booleans in the user's language.
_TRUE_WORDS = {"yes", "y", "true", "1", "1.0", "ja", "oui", "wahr", "vrai", "waar", "verdadero", "vero"}
_FALSE_WORDS = {"no", "n", "false", "0", "0.0", "nein", "non", "falsch", "faux", "onwaar", "falso"}
_DECIMAL_PLACES = 4


class EpisodeUse(StrEnum):
    """The values of the column `use`. NO excludes the storm on every tile, and TILE only this episode."""

    YES = "yes"
    NO = "no"
    TILE = "tile"


_USE_BY_WORD = {
    **dict.fromkeys(_TRUE_WORDS, EpisodeUse.YES),
    **dict.fromkeys(_FALSE_WORDS, EpisodeUse.NO),
    "tile": EpisodeUse.TILE,
}


def write_episode_csv(episodes: pd.DataFrame, path: Path) -> None:
    """Write the episode table without its index columns. Its `use` is the text of an `EpisodeUse`."""
    table = episodes.drop(columns=["first_index", "stop_index"])
    table = table.round(dict.fromkeys(table.select_dtypes(float), _DECIMAL_PLACES))
    write_csv(table, path)


def read_added_columns(episodes: pd.DataFrame, path: Path) -> dict[str, dict[str, str]]:
    """Return the non-empty cells of the columns that the user added, by episode and then by column."""
    table = read_csv(path, dtype=str).dropna(subset="episode")
    added_columns = [column for column in table if column not in episodes]
    return {
        row["episode"].upper(): {column: row[column] for column in added_columns if pd.notna(row[column])}
        for row in table.to_dict("records")
    }


def read_episode_uses(episodes: pd.DataFrame, path: Path) -> pd.Series:
    """Return the `EpisodeUse` of each of the `episodes`, as text. A deleted row is TILE.

    No other value is taken from the file, so a spreadsheet may reformat its dates and numbers.
    """
    table = read_csv(path, dtype=str)
    for column in ("episode", "use"):
        if column not in table:
            raise StormGenError(f"{path} has no '{column}' column; restore it, or build the catalog again.")

    split_by_episode = dict(zip(episodes.episode, episodes.split, strict=True))
    use_by_episode: dict[str, EpisodeUse] = {}
    for row in table.astype(object).fillna("").to_dict("records"):
        name = row["episode"].upper()
        use_text = row["use"].lower()
        if not name and not use_text:
            continue
        if name not in split_by_episode:
            raise StormGenError(
                f"{path} lists '{name}', which is not an episode of this catalog; delete its row."
            )
        if use_text not in _USE_BY_WORD:
            raise StormGenError(f"{path} has use '{row['use']}' for {name}; write yes or no.")
        use = _USE_BY_WORD[use_text]
        if use_by_episode.setdefault(name, use) != use:
            conflicting_uses = " and ".join(
                item for item in EpisodeUse if item in (use, use_by_episode[name])
            )
            raise StormGenError(f"{path} lists {name} with both {conflicting_uses}; keep one row.")

        expected_split = split_by_episode[name]
        if row.get("split", expected_split).lower() != expected_split:
            raise StormGenError(
                t"{path} moves {name} out of '{expected_split}', but splits are defined by time; "
                t"revert it, and rebuild with {Parameter('validation_from')} and {Parameter('test_from')}."
            )
    return episodes.episode.map(lambda name: use_by_episode.get(name, EpisodeUse.TILE).value)
