"""`report DIR...`: one verdict and one report for several jobs."""

from wheel_check import merge
from wheel_check import record as records
from wheel_check.errors import UsageError
from wheel_check.folder import Folder, claim
from wheel_check.options import Options
from wheel_check.reports import present


def main(options: Options) -> int:
    jobs = {path.resolve(): records.load(path) for path in options.arguments}
    merged = merge.all_builds(merge.builds(list(jobs.values())))
    files = {file.name: Folder(path).verified(file) for path, record in jobs.items() for file in record.files}
    if options.out in jobs:
        raise UsageError("--out names one of the folders that are being merged")
    if options.out:
        with claim(options.out) as folder:
            folder.reset(merged)
            for file in files.values():
                folder.take(file)
            folder.save_with_views(merged)
    present(merged, options.out, as_json=options.json)
    return int(merged.verdict == "failed")
