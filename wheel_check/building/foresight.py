"""Makes the smoke and test environments while the compiler runs.

It is only a guess at the wheel's requirements. The stages resolve what the wheel really declares, and
find a right guess in the cache.
"""

from contextlib import suppress
from pathlib import Path

from wheel_check import process
from wheel_check.errors import Error
from wheel_check.formats.metadata import Metadata
from wheel_check.host.environments import dependencies
from wheel_check.host.pythons import Python
from wheel_check.run import Run
from wheel_check.supervisor.requirements import test_requirements


def prepare_later_stages(run: Run, python: Python, tree: Path) -> None:
    if "smoke" in run.stages and (metadata := _expected_metadata(run, tree)):
        run.background.submit(_prepare, run, python, metadata)


def _expected_metadata(run: Run, tree: Path) -> Metadata | None:
    # setuptools has written an egg-info by now, when it was asked for its requirements.
    for pattern in ("*.egg-info/PKG-INFO", "*/*.egg-info/PKG-INFO"):
        for file in tree.glob(pattern):
            return Metadata(file.read_bytes())
    if not run.project.name:
        return None
    lines = [f"Name: {run.project.name}"]
    lines += (f"Requires-Dist: {line}" for line in run.project.setting("project", "dependencies") or ())
    for extra, needs in (run.project.setting("project", "optional-dependencies") or {}).items():
        lines.append(f"Provides-Extra: {extra}")
        for line in needs:
            lines.append(f"Requires-Dist: {line} {'and' if ';' in line else ';'} extra == '{extra}'")
    return Metadata("\n".join(lines).encode())


def _prepare(run: Run, python: Python, metadata: Metadata) -> None:
    with suppress(Error, OSError):  # the stage itself will meet the fault again, and report it
        for purpose, more in (("smoke", []), ("test", test_requirements(run.config.test, run.project, metadata))):
            wanted = dependencies(metadata, python, more, [metadata.name])
            with run.environments.open(purpose, python, wanted, without=[metadata.name]) as environment:
                # Importing writes the bytecode of just the modules that will be needed.
                site = environment.site_packages
                cold = [
                    n for n in ("torch", "pytest") if (site / n).is_dir() and not (site / n / "__pycache__").exists()
                ]
                if cold:
                    command: process.Command = [environment.executable, "-c", f"import {', '.join(cold)}"]
                    process.run(
                        command, run.log("install"), variables=environment.variables(), cwd=run.scratch, patience=60
                    )
