"""Build: from a clean snapshot, at a fixed path, with any PEP 517 backend."""

import os
import re
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path

from wheel_check.building import finishing
from wheel_check.building.backend import Builder, BuildFailed
from wheel_check.building.foresight import prepare_later_stages
from wheel_check.errors import RunnerError
from wheel_check.findings import Finding
from wheel_check.host import compilers, snapshot, workshop
from wheel_check.host.pythons import find_python
from wheel_check.rules import build as rules
from wheel_check.run import Run
from wheel_check.text import count, ending, last_lines, some

_TOOLS = ("build", "auditwheel", "patchelf", "uv", "twine", "zlib-ng")
_WORTH_CACHING = 5.0  # seconds of building
_SEARCHED = 32 << 20


def execute(run: Run) -> Iterator[Finding]:
    if "smoke" in run.stages and (vendor := run.gpu_to_use(None)):
        run.gpus.check_early(vendor)
    record, settings = run.record, run.config.build
    python = find_python(run.options.python or (run.replay and run.replay.python.rpartition(".")[0]) or None)
    record.python = python.version
    tools = run.background.submit(lambda: {name: version(name) for name in _TOOLS})
    name = f"{run.project.name or 'project'}-{record.variant}-{python.abi}"
    with workshop.claim(Path(settings.root), name, lambda: run.progress.doing("waiting for another build")) as shop:
        source = snapshot.take(
            run.project.path, shop / "src", include=settings.include, avoid=[run.folder.path, shop.parent]
        )
        record.source = source.source
        if dirty := record.source.dirty:
            message = f"{count(len(dirty), 'file')} not as in commit {record.source.commit[:7]}: {some(dirty, 10)}"
            yield rules.DIRTY.at(dirty[0], message)
        builder = Builder(run, python, shop, source.project)
        record.tools |= tools.result() | builder.toolchain
        yield from _replay_differences(run)
        started = time.monotonic()
        try:
            with builder.ready():
                prepare_later_stages(run, python, source.project)
                built = builder.make()
                seconds = time.monotonic() - started
                if not any(file.suffix == ".whl" for file in built):
                    yield rules.NO_WHEEL.at("build", f"the build gave no wheel; its log is {run.log_name('build')}")
                    return
                yield from finishing.finish(run, builder, built)
        except BuildFailed as failure:
            yield _explain(run, builder, failure)
            return
    yield from _silent_fallback(run, builder)
    if builder.made_binaries and seconds > _WORTH_CACHING and not compilers.find_cache(builder.variables):
        yield rules.NO_COMPILER_CACHE.at("ccache", f"with ccache, a rebuild would save most of these {seconds:.0f} s")
    run.stage.summary = ", ".join(file.name for file in record.files)


def _explain(run: Run, builder: Builder, failure: BuildFailed) -> Finding:
    output = _output(run, builder)
    if "Python.h: No such" in output or not compilers.first_error(output, of_any_tool=False)[0]:
        _blame_missing_compiler(run, builder, output)
    error, context = compilers.first_error(output)
    message = error or f"{failure.step} {ending(failure.status)}"
    hint = f"Mend this first. The whole output is in {run.log_name('build')}."
    return rules.FAILED.at(failure.step, message, hint=hint, detail=context or last_lines(output))


def _silent_fallback(run: Run, builder: Builder) -> Iterator[Finding]:
    """Many projects catch a failed compile and go on to build a wheel without their extension."""
    output = _output(run, builder)
    if not builder.made_binaries:
        _blame_missing_compiler(run, builder, "\n".join(line for line in output.splitlines() if " -c " in line))
    error, context = compilers.first_error(output, of_any_tool=False)
    file = re.split(r"[:(]", error)[0]
    # Builds also compile throwaway programs that are meant to fail.
    if error and (
        not builder.made_binaries or (not file.startswith("/") and os.access(run.project.path / file, os.F_OK))
    ):
        yield rules.FELL_BACK.at(file, f"the build went on after {error}", detail=context)


def _output(run: Run, builder: Builder) -> str:
    with run.log("build").open(errors="replace") as log:
        return log.read(_SEARCHED).replace(f"{builder.tree}/", "")


def _blame_missing_compiler(run: Run, builder: Builder, output: str) -> None:
    if absent := compilers.missing(output, builder.variables["PATH"]):
        hint = f"Install it, or point CC, CXX or CUDA_HOME at it. The log is {run.log_name('build')}."
        raise RunnerError(f"a compiler is missing: {absent}", hint)


def _replay_differences(run: Run) -> Iterator[Finding]:
    if run.replay:
        then = {"commit": run.replay.source.commit, "Python": run.replay.python, **run.replay.tools}
        now = {"commit": run.record.source.commit, "Python": run.record.python, **run.record.tools}
        for name, value in then.items():
            if now.get(name) != value:
                yield rules.REPLAY_DIFFERS.at(
                    name, f"the recorded run had {value}; this one has {now.get(name) or 'none'}"
                )
