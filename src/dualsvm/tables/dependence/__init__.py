"""Which rows depend on each other: those of one subject, copies of one row, and neighbours in time."""

from dataclasses import replace

from dualsvm.tables.dataset import Dataset
from dualsvm.tables.dependence.copies import find_copies, join_copied
from dualsvm.tables.dependence.groups import Dependence, features_of, groups_of, read_column
from dualsvm.tables.dependence.series import features_wander, is_sorted, shows_time, target_wanders, time_columns
from dualsvm.tables.dependence.subjects import find_subject
from dualsvm.tables.messages import listing, quote
from dualsvm.tables.options import Options
from dualsvm.tables.spellings import locate


def find_dependence(dataset: Dataset, options: Options, is_tested_apart: bool = False) -> Dependence:
    """What the options say, or else what the rows show.

    If the test rows have a file of their own, only a search's folds are at stake, and only plain evidence counts.
    """
    if options.split == "random":
        return Dependence(reason="you asked")
    found = Dependence() if is_tested_apart else find_copies(dataset)
    wants_time = options.time is not None or options.split == "time"
    if options.group is not None:
        name = _spelt(options.group, dataset)
        found = Dependence("group", name, "you asked", groups_of(read_column(name, dataset)), subject=name)
    elif not wants_time and (subject := find_subject(dataset, lenient=options.split == "group")):
        name = subject.name
        if subject.is_sure:
            groups = join_copied(groups_of(read_column(name, dataset)), found.groups)
            return replace(found, kind="group", column=name, reason=subject.reason, groups=groups, subject=name)
        advice = f"if new rows will have other values of it, give --group {quote(name)}"
        found = replace(found, doubt=f"those of each {quote(name)} are alike ({advice})")
    elif options.split == "group":
        raise ValueError("No column shows which rows belong together. Name one with --group.")
    if options.time is not None:
        cells = read_column(_spelt(options.time, dataset), dataset)
        if cells.column.kind not in ("number", "date"):
            raise ValueError(f"--time needs dates or numbers, but {quote(options.time)} holds {listing(cells.levels)}.")
        return replace(found, kind="time", column=cells.column.name, reason="you asked", time=cells.x)
    if wants_time or found.kind != "group":
        for cells in time_columns(dataset):
            if why := shows_time(cells, None if is_tested_apart else dataset.y, wants_time):
                return replace(found, kind="time", column=cells.column.name, reason=why, time=cells.x)
    if wants_time:
        return replace(found, kind="time", column=None, reason="you asked", time=dataset.rows.astype(float))
    if found.kind == "group" or is_tested_apart or not target_wanders(dataset):
        return found
    do_wander = features_wander(dataset)
    if do_wander and not found.doubt and not any(map(is_sorted, features_of(dataset).values())):
        return replace(found, kind="time", reason="each row is like the one before", time=dataset.rows.astype(float))
    if dataset.task == "classification" and not do_wander:  # Ordinary tables often have their classes in runs.
        return found
    doubt = "each one's target is near the last one's (if they are in order of time, give --split time)"
    return replace(found, doubt=found.doubt or doubt)


def _spelt(name: str, dataset: Dataset) -> str:
    names = [*features_of(dataset), *dataset.aside]
    return names[locate([name], names, "The table")[0]]
