"""A sweep's folder, apart from its cells: the list of them, the table and the figure."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib.figure import Figure

from pblab._core.validation import warn
from pblab._driver.cells import Planned
from pblab._driver.guarded_views import only_a_view
from pblab._driver.job import Job
from pblab._driver.resuming import carries_on, with_rule_as_begun
from pblab._results.curves import Curves
from pblab._store.folder import RunFolder
from pblab._store.sweep_file import SweepFile
from pblab._views.comparison import side_by_side
from pblab._views.plots import pixels_of, write_png
from pblab._views.summary import OVERVIEW, SUMMARY, Row, has_foreign_summary, write_summary


def checked_against(folder: Path, planned: Mapping[str, Planned], overwrite: bool) -> dict[str, Planned]:
    """Refuses a folder that holds other runs. Rules with random weights get those that it holds."""
    by_label: dict[str, dict[Path, Job]] = {}
    for name, cell in planned.items():
        by_label.setdefault(cell.label, {})[folder / name] = cell.job
    jobs: dict[Path, Job] = {}
    for family in by_label.values():
        jobs |= family if overwrite else with_rule_as_begun(family)
    for path, job in jobs.items():
        carries_on(job, RunFolder(path), overwrite)
    return {name: Planned(cell.label, jobs[folder / name]) for name, cell in planned.items()}


def gets_summary(folder: Path, cells: int, by_rule: bool) -> bool:
    """Whether it is to get a table and a figure."""
    if by_rule and cells == 1:
        return False
    if not has_foreign_summary(folder):
        return True
    found = f"{folder} has a {SUMMARY} or {OVERVIEW} that pblab did not write."
    if not by_rule:
        raise ValueError(f"{found} Choose another out.")
    warn(f"{found} It is left as it is, and no combined table or figure is written.")
    return False


def summarise(folder: Path, stored: SweepFile, drawn: Sequence[tuple[Row, Curves]]) -> None:
    stored.write(folder)
    with only_a_view(f"Writing {folder / SUMMARY}"):
        write_summary(folder, stored.rows)
    if drawn:
        with only_a_view(f"Drawing {folder / OVERVIEW}"):
            write_png(pixels_of(lambda: side_by_side(drawn, "E_g", None, Figure)), folder / OVERVIEW)
