"""Write the command, API and configuration references in docs/ from the code. Run `make reference`."""

import dataclasses
import inspect
import math
import re
import textwrap
from annotationlib import Format
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, Literal, get_origin

import typer

import stormgen
from stormgen.cli import build_app
from stormgen.flood import model_schema
from stormgen.study import config

DOCS_DIRECTORY = Path(__file__).parents[1] / "docs"
HEADER = "<!-- Generated from the code by `make reference`. Edit the help or the docstring instead. -->"

STUDY_TABLES = {
    "Top level": config.StudyConfig,
    "`[rain]`": config.RainConfig,
    "`[basin]`": config.BasinConfig,
    "`[satellite]`": config.SatelliteConfig,
    "`[frequency]`": config.FrequencyConfig,
    "`[storms]`": config.StormsConfig,
    "`[design]`": config.DesignConfig,
    "`[[storm_sets]]`": config.NamedSetConfig,
    "`[flood]`": config.FloodConfig,
    "`[export]`": config.ExportConfig,
}
MODEL_TABLES = {
    "Top level of a model": model_schema.ModelFile,
    "`[runoff]` and `[subbasins.NAME]`": stormgen.SubBasin,
    "`[reaches.NAME]`": stormgen.Reach,
    "`[[ponds]]`": model_schema.PondTable,
    '`kind = "orifice"`': stormgen.Orifice,
    '`kind = "weir"`': stormgen.Weir,
    '`kind = "spillway"`': stormgen.Spillway,
    "`[[alternatives]]`": model_schema.AlternativeTable,
}
# A sub-basin or reach is named by its table, and an outlet's kind is in its heading.
IMPLICIT_KEYS = {
    stormgen.SubBasin: "name",
    stormgen.Reach: "name",
    stormgen.Orifice: "kind",
    stormgen.Weir: "kind",
    stormgen.Spillway: "kind",
}
ENTRY_SECTIONS = {"Parameters", "Attributes", "Returns", "Yields", "Raises", "Warns"}


def escape_markdown(text: str) -> str:
    """Escape the characters that Markdown would interpret, outside code spans."""
    parts = re.split(r"(`[^`]*`)", text)
    parts[::2] = [re.sub(r"([*\[\]])", r"\\\1", part).replace("<", "&lt;") for part in parts[::2]]
    return "".join(parts)


def format_cell(text: str) -> str:
    return escape_markdown(" ".join(text.split())).replace("|", "&#124;")


def format_table(headings: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [headings, ["---"] * len(headings), *([format_cell(cell) for cell in row] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def format_default(value: Any) -> str:
    """Return a default as it is written in TOML, or an empty string for one that means "not set"."""
    match value:
        case None | "" | () | dataclasses.MISSING:
            return ""
        case float() if math.isnan(value):
            return ""
        case bool():
            return str(value).lower()
        case float():
            return f"{value:g}"
        case tuple() | list():
            return ", ".join(map(format_default, value))
    return str(value)


def split_sections(docstring: str) -> tuple[str, dict[str, str]]:
    """Return the text of a NumPy-style docstring before its first section, and its sections by title."""
    summary, *parts = re.split(r"(?m)^(\w[\w ]*)\n-{3,}\n", docstring)
    return summary.strip(), dict(zip(parts[::2], map(str.strip, parts[1::2]), strict=True))


def parse_entries(section: str) -> list[tuple[str, str, str]]:
    """Return the name, type and description of each entry in a section such as Parameters."""
    entries = []
    for heading, description in re.findall(r"(?m)^(\S.*)((?:\n(?: .*)?$)*)", section):
        name, _, type_name = heading.partition(" : ")
        entries.append((name, type_name, " ".join(description.split())))
    return entries


def format_docstring(documented: Any) -> Iterator[str]:
    """Yield the Markdown blocks of an object's docstring."""
    summary, sections = split_sections(inspect.getdoc(documented) or "")
    yield escape_markdown(summary)
    for title, section in sections.items():
        yield f"**{title}**"
        if title == "Examples":
            yield f"```pycon\n{section}\n```"
        elif title in ENTRY_SECTIONS:
            yield "\n".join(
                escape_markdown(f"- `{name}`{type_name and f' ({type_name})'}{text and f': {text}'}")
                for name, type_name, text in parse_entries(section)
            )
        else:
            yield escape_markdown(section)


def format_signature(name: str, function: Any) -> str:
    """Return the signature without annotations, since the docstring states the types."""
    signature = inspect.signature(function, annotation_format=Format.STRING)
    parameters = [
        parameter.replace(annotation=parameter.empty) for parameter in signature.parameters.values()
    ]
    text = f"{name}{inspect.Signature(parameters)}".replace("WindowsPath(", "PosixPath(")
    return f"```text\n{textwrap.fill(text, 100, subsequent_indent='    ', break_on_hyphens=False)}\n```"


def build_api_blocks() -> Iterator[str]:
    yield "# API reference"
    yield "These are the public names of `stormgen`. [Python and notebooks](python.md) introduces them."
    for name in sorted(stormgen.__all__, key=str.lower):
        member = getattr(stormgen, name)
        yield f"## `{name}`"
        if not inspect.isclass(member):
            yield format_signature(name, member)
        yield from format_docstring(member)


def describe_option(option: Any) -> tuple[str, str, str]:
    """Return the spelling, default and help of a command's option or argument."""
    if option.param_type_name == "argument":
        spelling = option.metavar or option.name.upper()
    else:
        spelling = ", ".join(f"`{flag}`" for flag in [*option.opts, *option.secondary_opts])
        spelling += f" {option.metavar}" if option.metavar else ""
    default = "" if option.default is False else format_default(option.default)
    return spelling, "required" if option.required else default, option.help or ""


def build_command_blocks() -> Iterator[str]:
    yield "# Command reference"
    yield "`stormgen COMMAND --help` prints the same options. Times are UTC and depths are mm."
    for name, command in typer.main.get_command(build_app()).commands.items():
        yield f"## `{name}`"
        yield escape_markdown(inspect.cleandoc(command.help))
        options = [option for option in command.params if not getattr(option, "hidden", False)]
        yield format_table(["Option", "Default", "Meaning"], map(describe_option, options))


def describe_keys(config_class: type) -> Iterator[tuple[str, str, str]]:
    """Yield the names, defaults and description of each entry in the class's Parameters section.

    Raises ValueError unless the entries of the class and its bases document exactly its fields.
    """
    fields = {field.name: field for field in dataclasses.fields(config_class)}
    fields.pop(IMPLICIT_KEYS.get(config_class), None)
    for base in config_class.__mro__[:-1]:
        _, sections = split_sections(inspect.getdoc(base))
        for heading, _, description in parse_entries(sections.get("Parameters", "")):
            documented = [fields.pop(name) for name in heading.split(", ") if name in fields]
            if not documented:
                continue  # The key is implicit, or a subclass has documented it.
            if get_origin(documented[0].type) is Literal:
                choices = ", ".join(f'`"{choice}"`' for choice in documented[0].type.__args__)
                description = f"One of {choices}. {description}"
            defaults = [
                "required" if field.default is field.default_factory else format_default(field.default)
                for field in documented
            ]
            names = ", ".join(f"`{field.name}`" for field in documented)
            if len(set(defaults)) > 1:
                yield names, "; ".join(default or "none" for default in defaults), description
            else:
                yield names, defaults[0], description
    if fields:
        raise ValueError(
            f"Add {', '.join(fields)} to Parameters in the docstring of {config_class.__name__}."
        )


def build_configuration_blocks() -> Iterator[str]:
    yield "# Configuration reference"
    yield (
        "A [study](study.md) and a [flood model](flood.md) are TOML files. Unknown keys are refused. Paths "
        "are relative to the file and use forward slashes, and all quantities are metric."
    )
    for title, tables in (("The study file", STUDY_TABLES), ("The flood model file", MODEL_TABLES)):
        yield f"## {title}"
        for heading, config_class in tables.items():
            yield f"### {heading}"
            yield escape_markdown(split_sections(inspect.getdoc(config_class))[0])
            yield format_table(["Key", "Default", "Meaning"], describe_keys(config_class))


def build_pages() -> dict[Path, str]:
    """Return the text of each generated page by its path."""
    blocks_by_name = {
        "commands.md": build_command_blocks(),
        "api.md": build_api_blocks(),
        "configuration.md": build_configuration_blocks(),
    }
    return {
        DOCS_DIRECTORY / name: "\n\n".join([HEADER, *blocks]) + "\n"
        for name, blocks in blocks_by_name.items()
    }


if __name__ == "__main__":
    for path, text in build_pages().items():
        path.write_text(text, "utf-8", newline="\n")
