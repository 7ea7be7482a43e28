"""Checks the wheel's .pth files, which run whenever Python starts."""

import re
from collections.abc import Iterator
from pathlib import Path

from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.execution import Report
from wheel_check.stages.smoke.failures import without_site_paths
from wheel_check.util import process
from wheel_check.util.text import describe_exit, last_lines


def pth_files(wheel: Wheel) -> list[str]:
    """Return the members that Python reads when it starts."""
    return [name for name in wheel.names if re.fullmatch(r"[^/.][^/]*\.pth", installed_path(name))]


def added_folders(wheel: Wheel, environment: Environment, timeout: float) -> list[str]:
    """Return the folders in site-packages that .pth files put on the search path, apart from packages."""
    if not pth_files(wheel) and not any("/site-packages/" in name for name in wheel.names):
        return []
    command: process.Command = [environment.executable, "-I", "-c", "import sys; print(*sys.path, sep='\\n')"]
    paths = map(Path, process.query(command, variables=environment.variables(), timeout=timeout).splitlines())
    site = environment.site_packages
    folders = [path for path in paths if site in path.parents and not (path / "__init__.py").exists()]
    return [f"{folder.relative_to(site)}/" for folder in folders]


def check_pth_files(wheel: Wheel, site: Path, start: Report) -> Iterator[Finding]:
    """Yield a finding for each .pth file that failed when the probe's Python started, or names a local folder."""
    for member in pth_files(wheel):
        name = re.escape(installed_path(member))
        # Python's `site` module prints this and an indented traceback, and goes on.
        failure = re.search(rf"Error processing line (\d+) of .*/{name}:\n((?:\n| .*\n)*)", start.output)
        if failure:
            traceback = without_site_paths(failure[2].rstrip())
            message = f"line {failure[1]} fails whenever Python starts: {last_lines(traceback, 1).strip()}"
            yield rules.PTH.at(member, message, detail=traceback)
        elif not start.done:
            ending = "hung" if start.status is None else describe_exit(start.status)
            yield rules.PTH.at(member, f"Python {ending} when it started", detail=last_lines(start.output))
        text = (site / installed_path(member)).read_text(errors="replace")
        if code := re.search(r"(?m)^(from \S+ import |[ \t]+import ).*", text):
            message = f"Python takes this line for the name of a folder, and does not run it: {code[0].strip()}"
            yield rules.PTH.at(member, message, hint="Start the line with `import `.")
        if folder := re.search(r"(?m)^/.*", text):
            message = f"it adds {folder[0]} to the search path, and users do not have that folder"
            yield rules.PTH.at(member, message, hint="Ship the modules in the wheel. Is this an editable build?")
