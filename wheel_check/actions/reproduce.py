"""`reproduce`: build and repair twice, with all that should not matter changed, and compare."""

import os
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from wheel_check import process
from wheel_check import record as records
from wheel_check.compare import differences
from wheel_check.config_file import choose_variant, load_variants
from wheel_check.errors import Error, RunnerError, UsageError
from wheel_check.files import scratch_folder
from wheel_check.findings import Finding
from wheel_check.folder import Folder, claim, default_path
from wheel_check.host import snapshot
from wheel_check.options import Options
from wheel_check.reports import present
from wheel_check.reports.progress import Progress
from wheel_check.rules import build as rules

_TICK = 2.0  # ZIP times move in steps of two seconds
_ON_FEWER_CORES = (
    "import os, sys; cores = sorted(os.sched_getaffinity(0)); os.sched_setaffinity(0, cores[1:] or cores); "
    "os.execv(sys.argv[1], sys.argv[1:])"
)


def main(options: Options) -> int:
    variants = load_variants(options.project, options.config)
    variant = choose_variant(variants, options.variant)
    out = options.out or default_path(options, f"{variant}-reproduce")
    given = {"variant": variant, "channel": options.channel, "python": options.python, "config": options.config}
    flags = [f"--{name}={value}" for name, value in given.items() if value]
    with scratch_folder() as scratch, Progress() as progress:
        with progress.step("reproduce", "first build"):
            replay = [f"--replay={options.replay}"] if options.replay else []
            _build([], options.project, out, [*flags, *replay], {}, 0o022, scratch)
        time.sleep(_TICK)
        with progress.step("reproduce", "second build, from another path, cache, umask, time zone and core count"):
            include = variants[variant].build.include
            copy = snapshot.take(options.project, Path(scratch, "another checkout"), include=include, avoid=[out])
            elsewhere = {
                "WHEEL_CHECK_CACHE": f"{scratch}/cache",
                "TZ": "XXX-13:45",
                "LC_ALL": "C",
                "TMPDIR": str(scratch),
            }
            prefix = [sys.executable, "-Ic", _ON_FEWER_CORES]
            _build(prefix, copy.project, out / "second", [*flags, f"--replay={out}"], elsewhere, 0o077, scratch)
    with claim(out) as folder:
        record = records.load(out)
        findings = list(_compare(folder, Folder(out / "second")))
        record.findings += findings
        repair = record.stage("repair")
        repair.status = "failed" if findings else "passed"
        repair.summary = "a second build differs" if findings else "reproducible: a second build gave identical bytes"
        folder.save_with_views(record)
    present(record, out, as_json=options.json)
    return int(bool(findings))


def _build(
    prefix: list[str], project: Path, out: Path, flags: list[str], varied: dict[str, str], umask: int, scratch: Path
) -> None:
    variables = {name: value for name, value in os.environ.items() if name != "GITHUB_ACTIONS"}
    variables |= varied | {"WHEEL_CHECK_COMPILER_CACHE": "off"}
    for stage in ("build", "repair"):
        command = [*prefix, *process.module("wheel_check"), stage, f"--project={project}", f"--out={out}", *flags]
        result = process.run(command, scratch / "log", variables=variables, umask=umask)
        if result.status:
            fault = {2: UsageError, 3: RunnerError}.get(result.status, Error)
            raise fault(f"the {stage} stage failed:\n{result.output[-4000:]}")


def _compare(first: Folder, second: Folder) -> Iterator[Finding]:
    one, other = records.load(first.path).files, records.load(second.path).files
    found = (
        [] if [f.name for f in one] == [f.name for f in other] else [("names", ", ".join(f.name for f in one + other))]
    )
    for a, b in zip(one, other, strict=False):
        found += differences(first.verified(a), second.verified(b))
    for where, what in found:
        finding = rules.NOT_REPRODUCIBLE.at(where, what.replace("\n", "; "))
        finding.stage = "repair"
        yield finding
