"""The `report` command."""

from wheel_check import reports
from wheel_check.run import merge
from wheel_check.run.folder import Folder, find_run_folders, lock_folder
from wheel_check.run.options import Options
from wheel_check.run.record import Record, load_record
from wheel_check.run.repeat import add_commands
from wheel_check.util.errors import UsageError
from wheel_check.util.text import matches


def report(options: Options) -> int:
    """Merge the run folders of several jobs into one verdict and one report. A missing cell is an error."""
    records = {path: load_record(path) for path in find_run_folders(options.arguments)}
    for path, record in records.items():
        add_commands(record, path, options)
    expected = _expected_cells(list(records.values()), options.cells)
    merged = merge.merge_all(list(records.values()), expected, allow_missing_shards=bool(expected))
    files = {file.name: Folder(path).verified(file) for path, record in records.items() for file in record.files}
    if options.out in records:
        raise UsageError("--out names one of the folders that are being merged")
    if options.out:
        with lock_folder(options.out) as folder:
            folder.reset(merged)
            for file in files.values():
                folder.copy_in(file)
            reports.save(merged, folder)
    reports.show(merged, options.out, as_json=options.json)
    return int(merged.verdict == "failed")


def _expected_cells(records: list[Record], patterns: tuple[str, ...]) -> list[str]:
    """Return the cells of the matrix that the records belong to, or those of them that --cell selects."""
    names = list(dict.fromkeys(name for record in records for name in record.matrix))
    for pattern in patterns:
        if not any(matches(pattern, name) for name in names):
            raise UsageError(f"--cell {pattern} selects no cell of the matrix that these runs belong to")
    return [name for name in names if not patterns or any(matches(pattern, name) for pattern in patterns)]
