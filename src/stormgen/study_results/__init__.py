"""The results of a study, and their formatting. Figures, the report and `run_study` all depend on these."""

from stormgen.study_results.results import StudyResults

__all__ = ["StudyResults"]
