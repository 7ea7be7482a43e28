"""The `report` command."""

from wheel_check import reports
from wheel_check.run import merge
from wheel_check.run.folder import Folder, lock_folder
from wheel_check.run.options import Options
from wheel_check.run.record import load_record
from wheel_check.util.errors import UsageError


def report(options: Options) -> int:
    """Merge the run folders of several jobs into one verdict and one report."""
    records = {path.resolve(): load_record(path) for path in options.arguments}
    merged = merge.merge_all(list(records.values()))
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
