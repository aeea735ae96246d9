"""The report of a study: one self-contained HTML page, with the headline results first."""

from stormgen.report.study.page import write_report

__all__ = ["write_report"]
