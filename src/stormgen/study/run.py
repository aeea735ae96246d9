"""Run a study file into a directory of results and a report."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from stormgen.errors import StormGenWarning
from stormgen.report.study import write_report
from stormgen.runtime import (
    PathLike,
    Progress,
    ResultKind,
    lock_output,
    write_csv,
    write_directory_atomically,
)
from stormgen.runtime.cache_key import MAX_HASHED_FILE_BYTES
from stormgen.study.inputs import StudyInputs, open_study_inputs
from stormgen.study.pipeline import StudyPipeline
from stormgen.study.step_cache import StepCache, call_with_recorded_warnings
from stormgen.study_results import StudyResults
from stormgen.study_results.formatting import ReportUnits
from stormgen.study_results.step_results import ExportResult


def run_study(
    study: PathLike,
    out: PathLike,
    *,
    data_directory: PathLike | None = None,
    progress: Progress | None = None,
) -> StudyResults:
    """Run a flood study, and write its tables and ``report.html``.

    Steps whose settings and inputs have not changed since the previous run into `out` are skipped. A run
    that fails leaves `out` unchanged, and retains its completed steps in ``OUT.resume`` for the next run.

    Parameters
    ----------
    study : path-like
        A TOML study file (see `init_study`), or a RainyDay parameter file (``.json`` or ``.sst``).
    out : path-like
        The output directory. It must be new, empty, or an earlier study; see `allow_overwrite`. Files that
        the user has added to it are retained.
    data_directory : path-like, optional
        The directory that relative paths in the study file start from. By default it is the file's own.
    progress : callable, optional
        Called with ``(done, total, note)``, where `note` starts with the name of the current step.

    Returns
    -------
    StudyResults
        ``answer()`` gives the headline values with their 90% confidence limits, in mm, m³/s and m³.
        ``compare_alternatives()`` has a row for each alternative and storm set.
        ``tables`` holds every CSV file by step and stem, ``cautions`` the warnings, and ``skipped`` the
        unchanged steps.

    Raises
    ------
    StormGenError
        If the study file or an input is invalid, if `out` would replace an input, or if another run is
        writing to `out`.

    Examples
    --------
    >>> results = stormgen.run_study("study.toml", "results")
    >>> results.answer()
    >>> results.tables["flood/frequency"]
    """
    inputs, messages = call_with_recorded_warnings(partial(open_study_inputs, Path(study), data_directory))
    inputs = replace(inputs, warnings=(*inputs.warnings, *messages))
    with lock_output(out):  # It also protects OUT.resume, which is removed after `out` is replaced.
        results = _run_steps(inputs, out, progress)
    return replace(results, directory=Path(out).resolve())


def _run_steps(inputs: StudyInputs, out: PathLike, progress: Progress | None) -> StudyResults:
    rain_files = inputs.list_rain_files()
    other_files = inputs.list_other_files()
    cache = StepCache(Path(out).resolve(), progress)
    with write_directory_atomically(out, [*rain_files, *other_files], ResultKind.STUDY) as directory:
        for message in inputs.warnings:
            warnings.warn(message, StormGenWarning, stacklevel=2)
        rain_table = inputs.rain_file_table
        other_table = inputs.build_file_table(other_files, MAX_HASHED_FILE_BYTES)
        pipeline = StudyPipeline(inputs, cache)
        pipeline.run_steps()
        pipeline.selection_history.write(directory)
        cache.link_steps_into(directory)

        file_table = pd.concat(
            [other_table.assign(role="other"), rain_table.assign(role="rain")], ignore_index=True
        )
        write_csv(file_table, directory / "inputs.csv")
        (directory / f"study{inputs.file.path.suffix.lower()}").write_text(inputs.file.text, "utf-8")
        results = _collect_results(pipeline, file_table, directory)
        write_csv(results.answer(), directory / "answer.csv")
        if results.storm_sets:
            write_csv(results.compare_alternatives(), directory / "comparison.csv")
        write_report(results, directory / "report.html")
    cache.remove_resume_directory()
    return results


def _label_warnings(pipeline: StudyPipeline) -> list[str]:
    """Return each distinct warning, after the names of its storm sets unless it applies to all."""
    name_by_label = pipeline.storm_sets.set_name_by_label
    names_by_message: dict[str, list[str | None]] = {message: [None] for message in pipeline.inputs.warnings}
    for step_name, step in pipeline.cache.completed.items():
        set_name = name_by_label[step_name.split(".")[1]] if "." in step_name else None
        for message in step.manifest.warnings:
            names_by_message.setdefault(message, []).append(set_name)
    labelled_messages = []
    for message, names in names_by_message.items():
        set_names = list(dict.fromkeys(filter(None, names)))
        is_general = None in names or len(set_names) == len(name_by_label)
        labelled_messages.append(message if is_general else f"{', '.join(set_names)}: {message}")
    return labelled_messages


def _collect_results(pipeline: StudyPipeline, file_table: pd.DataFrame, directory: Path) -> StudyResults:
    inputs = pipeline.inputs
    cache = pipeline.cache
    config = inputs.config
    steps = cache.completed
    tables = {
        f"{step_name}/{stem}": table
        for step_name, step in steps.items()
        for stem, table in step.read_tables().items()
    }
    return StudyResults(
        directory=directory,
        title=config.title,
        note=config.note,
        prepared_by=config.prepared_by,
        checked_by=config.checked_by,
        units=ReportUnits(is_us_customary=config.report_units.lower() == "us"),
        return_period_years=config.return_period_years,
        storm_hours=inputs.storm_hours,
        settings=inputs.file.settings,
        basin=inputs.basin,
        area_km2=inputs.area_km2,
        domain=inputs.domain,
        model=inputs.model,
        alternatives=inputs.alternatives,
        allowable_outflow_m3s=config.flood.outflow_m3s,
        study_name=inputs.file.path.name,
        study_text=inputs.file.text,
        inputs=file_table,
        tables=tables,
        cautions=_label_warnings(pipeline),
        step_names=list(steps),
        skipped=[name for name, step in steps.items() if step.is_cached],
        checks=cache.get_result("checks"),
        satellite=cache.get_result("downscaled"),
        member_depths=cache.get_result("member-depths"),
        simulated_storms=cache.get_result("scenarios"),
        storms=cache.get_result("storms"),
        design=cache.get_result("design"),
        flood=cache.get_result("flood"),
        storage=cache.get_result("storage"),
        gauge=cache.get_result("gauge"),
        storm_sets={
            name.removeprefix("summary."): step.result
            for name, step in steps.items()
            if name.startswith("summary.")
        },
        selection=cache.get_result("selection"),
        exports={name: step.result for name, step in steps.items() if isinstance(step.result, ExportResult)},
        main_set_label=pipeline.main_set_label,
    )
