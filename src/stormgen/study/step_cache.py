"""Run each step of a study in its own directory, and skip the steps whose arguments have not changed.

A step is a function `(config, inputs, context) -> result`. Its cache key is computed from exactly `config`
and `inputs`, so it must read nothing else. `result` is None or a dataclass of scalars and small tables.
"""

import json
import shutil
import warnings
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, fields
from functools import partial
from pathlib import Path
from types import NoneType
from typing import Any, get_type_hints

import pandas as pd

from stormgen import __version__
from stormgen.errors import Parameter, StormGenError, StormGenWarning
from stormgen.runtime import MANIFEST_NAME, Progress, read_csv, write_directory_atomically
from stormgen.runtime.cache_key import compute_cache_key, compute_file_fingerprint
from stormgen.runtime.checkpoints import get_checkpoint_path
from stormgen.runtime.format_version import check_format_version
from stormgen.study.fingerprints import InputFile, extract_key_data
from stormgen.study.key_names import substitute_study_keys

FORMAT_VERSION = 1
STEP_MANIFEST_NAME = "step.json"
_UNLOADED_TABLES = ("hydrographs.csv", "ponds.csv", "junctions.csv")  # floods.nc holds the same values.
_TEXT_COLUMNS = ("basin", "pond", "parent", "storm", "top_storm", "alternative", "junction")


@dataclass(frozen=True)
class StepContext:
    """Where a running step writes its files and reports its progress."""

    directory: Path
    progress: Progress


@dataclass(frozen=True)
class StepManifest:
    """The content of step.json. `fingerprints` maps the relative path of each output to its fingerprint."""

    cache_key: str
    result_data: dict[str, Any]
    warnings: list[str]
    fingerprints: dict[str, str]

    def write(self, directory: Path) -> None:
        content = {
            "format": FORMAT_VERSION,
            "key": self.cache_key,
            "facts": self.result_data,
            "cautions": self.warnings,
            "files": self.fingerprints,
        }
        (directory / STEP_MANIFEST_NAME).write_text(json.dumps(content, indent=1), "utf-8")


@dataclass(frozen=True)
class CompletedStep[ResultT]:
    """A step that has run or was found in the cache. As the input of a later step, it is its `cache_key`."""

    cache_key: str
    result: ResultT = field(compare=False)
    directory: Path = field(compare=False)
    manifest: StepManifest = field(compare=False)
    is_cached: bool = field(compare=False)

    def get_output_file(self, name: str) -> InputFile:
        """Return one of this step's files as the input of a later step."""
        return InputFile(self.directory / name, (self.cache_key,))

    def read_tables(self) -> dict[str, pd.DataFrame]:
        """Return this step's CSV files by stem, for `StudyResults.tables`."""
        if self.directory.name.startswith("export"):
            names = ["storms.csv"]  # The other files are in the target model's format.
        else:
            csv_names = [name for name in self.manifest.fingerprints if name.endswith(".csv")]
            names = [name for name in csv_names if not name.endswith(_UNLOADED_TABLES)]
        dtypes = dict.fromkeys(_TEXT_COLUMNS, str)
        return {name.removesuffix(".csv"): read_csv(self.directory / name, dtype=dtypes) for name in names}


class StepCache:
    """The steps of one run. New steps are written to OUT.resume, so that an interrupted run retains them."""

    def __init__(self, output_directory: Path, progress: Progress | None = None) -> None:
        self.output_directory = output_directory
        self.resume_directory = get_checkpoint_path(output_directory)
        self.progress = progress
        self.completed: dict[str, CompletedStep[Any]] = {}
        for directory in self.resume_directory.glob("[!.]*"):
            if not (directory / STEP_MANIFEST_NAME).is_file():
                raise StormGenError(
                    t"{self.resume_directory} was not written by a StormGen study; move it, or use another "
                    t"{Parameter('out')}."
                )

    def run_step[ConfigT, InputsT, ResultT](
        self,
        name: str,
        function: Callable[[ConfigT, InputsT, StepContext], ResultT],
        config: ConfigT,
        inputs: InputsT,
    ) -> CompletedStep[ResultT]:
        """Call `function`, unless the step `name` was completed with equal `config` and `inputs`.

        A cached step issues the same warnings as when it ran.
        """
        cache_key = compute_cache_key(extract_key_data([__version__, name, config, inputs]))
        for parent in (self.output_directory, self.resume_directory):
            directory = parent / name
            manifest = _read_manifest(directory)
            if manifest and manifest.cache_key == cache_key and _has_intact_files(directory, manifest):
                is_cached = True
                break
        else:
            is_cached = False
            directory = self.resume_directory / name
            manifest = self._execute(name, cache_key, lambda context: function(config, inputs, context))

        issued_warnings = self.list_warnings()
        for message in manifest.warnings:
            if message not in issued_warnings:
                warnings.warn(message, StormGenWarning, stacklevel=2)
        # A new result is decoded too, so that later steps get identical values from a cached one.
        result = _decode_result(get_type_hints(function)["return"], manifest.result_data)
        self.completed[name] = CompletedStep(cache_key, result, directory, manifest, is_cached)
        return self.completed[name]

    def create_progress(self, name: str) -> Progress:
        """Return a callback that forwards to the run's progress, with the step's name in the note."""

        def report_progress(done: float, total: float, note: str = "") -> None:
            if self.progress:
                self.progress(done, total, f"{name} {note}".strip())

        return report_progress

    def get_checkpoint_path(self, inputs: object) -> Path:
        """Return a file for the progress within a step that reads `inputs`. It is removed with OUT.resume."""
        return self.resume_directory / f".checkpoint-{compute_cache_key(extract_key_data(inputs))[:16]}"

    def list_warnings(self) -> list[str]:
        return [message for step in self.completed.values() for message in step.manifest.warnings]

    def get_result(self, name: str) -> Any:
        """Return the result of the step `name`, or None if this study has no such step."""
        return self.completed[name].result if name in self.completed else None

    def read_previous_result_data(self, name: str) -> dict[str, Any]:
        """Return the encoded result of the step `name` in the existing output directory, if there is one."""
        manifest = _read_manifest(self.output_directory / name)
        return manifest.result_data if manifest else {}

    def link_steps_into(self, directory: Path) -> None:
        """Link or copy the files of every completed step into `directory`."""
        for name, step in self.completed.items():
            for file_name in [*step.manifest.fingerprints, STEP_MANIFEST_NAME]:
                _link_or_copy(step.directory / file_name, directory / name / file_name)

    def remove_resume_directory(self) -> None:
        shutil.rmtree(self.resume_directory, ignore_errors=True)

    def _execute(self, name: str, cache_key: str, function: Callable[[StepContext], Any]) -> StepManifest:
        progress = self.create_progress(name)
        progress(0, 1)
        try:
            with write_directory_atomically(self.resume_directory / name) as directory:
                context = StepContext(directory, progress)
                result, messages = call_with_recorded_warnings(
                    partial(_call_step, name, function, context), name
                )
                manifest = StepManifest(
                    cache_key, _encode_result(result), messages, _compute_output_fingerprints(directory)
                )
                manifest.write(directory)
        finally:
            with suppress(OSError):
                self.resume_directory.rmdir()  # This succeeds only if no step has completed.
        return manifest


def _call_step(name: str, function: Callable[[StepContext], Any], context: StepContext) -> Any:
    try:
        return function(context)
    except StormGenError as error:
        raise StormGenError(t"Step {name}: {substitute_study_keys(error.message, name)}") from error


def call_with_recorded_warnings[ResultT](
    function: Callable[[], ResultT], step_name: str | None = None
) -> tuple[ResultT, list[str]]:
    """Return the result of `function` and its distinct StormGen warnings. Other warnings are issued again."""
    with warnings.catch_warnings(record=True, action="always", category=StormGenWarning) as records:
        result = function()
    messages = []
    for record in records:
        if isinstance(record.message, StormGenWarning):
            messages.append(str(substitute_study_keys(record.message.message, step_name)))
        else:
            warnings.warn_explicit(record.message, record.category, record.filename, record.lineno)
    return result, list(dict.fromkeys(messages))


def _encode_result(result: Any) -> dict[str, Any]:
    """Return the fields of `result` as JSON data. A table becomes a mapping from column name to values."""
    if result is None:
        return {}
    data = {}
    for item in fields(result):
        value = getattr(result, item.name)
        if isinstance(value, pd.DataFrame):
            value = value.to_dict("list")
        elif hasattr(value, "item"):  # A NumPy scalar.
            value = value.item()
        data[item.name] = value
    return data


def _decode_result(result_class: type, data: dict[str, Any]) -> Any:
    if result_class is NoneType:
        return None
    values = {name: pd.DataFrame(value) if isinstance(value, dict) else value for name, value in data.items()}
    return result_class(**values)


def _compute_output_fingerprints(directory: Path) -> dict[str, str]:
    paths = [path for path in directory.rglob("*") if path.is_file() and path != directory / MANIFEST_NAME]
    names = sorted(path.relative_to(directory).as_posix() for path in paths)
    return {name: compute_file_fingerprint(directory / name) for name in names}


def _read_manifest(directory: Path) -> StepManifest | None:
    """Return None if no step was completed in `directory`, or if its manifest is corrupt."""
    try:
        content = json.loads((directory / STEP_MANIFEST_NAME).read_bytes())
        check_format_version(directory, content["format"], FORMAT_VERSION)
        return StepManifest(content["key"], content["facts"], content["cautions"], content["files"])
    except OSError, ValueError, KeyError, TypeError:
        return None


def _has_intact_files(directory: Path, manifest: StepManifest) -> bool:
    return all(
        (directory / name).is_file() and compute_file_fingerprint(directory / name) == fingerprint
        for name, fingerprint in manifest.fingerprints.items()
    )


def _link_or_copy(source: Path, target: Path) -> None:
    """Hard-link to avoid copying gigabytes of rain. Removable and network drives may not support that."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copy2(source, target)
