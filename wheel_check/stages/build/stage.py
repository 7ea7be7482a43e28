"""The build stage: builds from a clean snapshot, at a fixed path, with any PEP 517 backend."""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from functools import partial
from importlib.metadata import version
from pathlib import Path

from wheel_check.config.identity import Identity, Naming
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.needs import Needs
from wheel_check.formats.platforms import linux_platforms
from wheel_check.formats.sdist import read_sdist
from wheel_check.formats.wheel import Wheel
from wheel_check.guest.runtimes import NO_GPUS
from wheel_check.host import outside_links, snapshot
from wheel_check.host.build_dir import is_substitute, lock_build_dir, project_label
from wheel_check.host.build_source import TREE, BuildSource
from wheel_check.host.environments import Request
from wheel_check.host.pythons import Python, find_python, request_for_build
from wheel_check.host.requirements import name_of
from wheel_check.host.runner import Runner
from wheel_check.run.context import Run
from wheel_check.run.findings import Finding, has_errors
from wheel_check.run.record import Record
from wheel_check.run.tags import release_tags
from wheel_check.stages.build import compile_flags, missing_sources, rules, sdist_trial
from wheel_check.stages.build.backend import Builder, BuildFailed, Built
from wheel_check.stages.build.built_libraries import save_for_grafting
from wheel_check.stages.build.commands import collect_commands
from wheel_check.stages.build.compile_progress import CompileProgress
from wheel_check.stages.build.diagnose import BuildLog
from wheel_check.stages.build.environment import BuildEnvironment
from wheel_check.stages.build.normalize import Normalizer
from wheel_check.stages.build.prefetch_envs import Guesses, expected_metadata, prefetch
from wheel_check.stages.build.shipped import ShippedFiles
from wheel_check.stages.common import archive
from wheel_check.stages.common.epoch import source_date_epoch
from wheel_check.stages.common.install import check_gpu, request_for
from wheel_check.stages.common.requirements import test_requirements
from wheel_check.util.console import short_path
from wheel_check.util.errors import Error
from wheel_check.util.progress import counting, if_slow
from wheel_check.util.text import count, join_truncated

_TOOLS = ("build", "auditwheel", "patchelf", "uv", "twine", "zlib-ng")
_WORTH_CACHING = 5.0  # seconds of building


def execute(run: Run, runner: Runner) -> Iterator[Finding]:
    """Build the wheel into the run folder, on this machine. in_image.py takes the same steps with a container."""
    check_runner(run, runner)
    python = find_python(requested_python(run))
    with locked_source(run, Path(run.config.build.root)) as source:
        yield from build(run, runner, python, source, partial(start_prefetch, run, runner, python))


def check_runner(run: Run, runner: Runner) -> None:
    """Raise an error if a later stage will lack its GPU: now, and not after an hour of compiling."""
    if "smoke" in run.stages and (vendor := run.gpu_to_use(None)):
        check_gpu(run.record, runner, vendor)


def requested_python(run: Run) -> str | None:
    """Return the Python that the cell or the replayed run asks for, or None for the default."""
    replayed = run.replay and request_for_build(run.replay.python, (file.name for file in run.replay.wheels))
    return run.options.python or replayed or None


@contextmanager
def locked_source(run: Run, root: Path) -> Iterator[BuildSource]:
    """Lock the project's build folder below `root`, take the snapshot into it, and record its commit."""
    name = f"{project_label(run.project)}-{run.record.variant}"
    with lock_build_dir(root, name, run.progress.doing) as folder:
        avoid = [run.folder.path, folder.parent]
        with if_slow(run.progress, "copying the source tree"):
            include = run.config.build.include
            copy = snapshot.take(run.project.path, folder / TREE, include=include, avoid=avoid, spare=run.spare_copy)
        run.record.source = copy.source
        if run.options.ends_in_upload and (obstacle := copy.source.obstacle_to_upload):
            hint = "Commit your work. To check it without an upload, use `wheel-check run`."
            raise Error(f"refusing to release the wheel: {obstacle}", hint)
        run.record.tags = _tags(run)
        yield BuildSource(folder, copy)
        if "test" in run.stages:
            run.spare_copy.keep_in_scratch(folder / TREE, run.scratch)


def build(
    run: Run, runner: Runner, python: Python, source: BuildSource, on_expected: Callable[[bytes], object]
) -> Iterator[Finding]:
    """Build from the snapshot. Before the compiler starts, `on_expected` gets the wheel's probable metadata."""
    record, folder = run.record, source.folder
    record.python = python.version
    if is_substitute(folder):
        yield rules.OTHER_FOLDER.at(str(folder.parent), "the folder with this name up to the + is another user's")
    outside_links.redirect(folder / TREE, folder)
    if dirty := record.source.dirty:
        commit = record.source.commit[:7]
        message = f"{count(len(dirty), 'file')} not as in commit {commit}: {join_truncated(dirty, 10)}"
        yield rules.DIRTY.at(dirty[0], message)
    yield from _BuildStage(run, runner, python, source, on_expected).execute()


def start_prefetch(run: Run, runner: Runner, python: Python, expected: bytes) -> None:
    """Start to make the smoke and test environments for a wheel with this metadata, if those stages will run."""

    def requests() -> Iterator[Request]:
        metadata = Metadata(expected)
        yield request_for("smoke", python, metadata, run.record)
        more = test_requirements(run.config.test, run.project, metadata)
        yield request_for("test", python, metadata, run.record, more)

    if "smoke" in run.stages:
        run.background.submit(prefetch, runner.environments, requests(), run.folder.log("install"))


class _BuildStage:
    """The steps that happen inside the locked build folder."""

    def __init__(
        self, run: Run, runner: Runner, python: Python, source: BuildSource, on_expected: Callable[[bytes], object]
    ) -> None:
        build_dir, copy = source.folder, source.snapshot
        self._run, self._runner, self._python, self._copy = run, runner, python, copy
        self._guesses = Guesses(run.project.path, copy.project, run.record.cell_name, on_expected)
        # What a build installs in its container is gone when the repair stage runs in another one.
        self._temporary_since = time.time() if run.record.image else math.inf
        record, settings = run.record, run.config.build
        epoch = source_date_epoch(settings, record.source)
        # There is no use in building with a torch that the wheel itself would not accept.
        torch = [line for line in run.project.setting("project", "dependencies") or () if name_of(line) == "torch"]
        self._environment = BuildEnvironment(runner.environments, python, build_dir, torch, isolated=settings.isolation)
        variables = {
            **self._environment.variables,
            "SOURCE_DATE_EPOCH": str(epoch),
            "WHEEL_CHECK_VARIANT": record.variant,
            "WHEEL_CHECK_CHANNEL": record.channel,
        }
        if run.config.gpu == "none":  # many build scripts compile kernels whenever they see a GPU
            variables |= NO_GPUS
        self._log = run.folder.log("build")
        executable = self._environment.executable
        self._builder = Builder(
            settings, run.project, build_dir, copy.project, python, executable, variables, self._log
        )
        self._normalizer = Normalizer(run.folder, build_dir, python, epoch, self._builder.launcher)
        self._naming = _naming(run)
        self._own: Identity | None = None  # known before the build only where the channel's name needs it
        self._wheels: list[Wheel] = []  # as the backend wrote them

    def execute(self) -> Iterator[Finding]:
        run, builder = self._run, self._builder
        run.record.tools |= {name: version(name) for name in _TOOLS} | builder.toolchain
        if run.replay:
            yield from _replay_differences(run.replay, run.record)
        pointers = missing_sources.find_lfs_pointers(self._copy.project)
        started = time.monotonic()
        with self._environment, closing(builder):
            try:
                built = self._build()
            except BuildFailed as failure:
                yield self._read_log().explain_failure(failure)
                yield from missing_sources.check_submodules(self._copy, [], missing_sources.CompilerFolders())
                return
            seconds = time.monotonic() - started
            if not built.wheels:
                yield rules.NO_WHEEL.at("build", f"the build gave no wheel; its log is {short_path(self._log)}")
                return
            for file in built.wheels:
                yield from self._store_wheel(file)
            yield from self._check_build(pointers)
            yield from self._store_sdists(built)
        if self._has_binaries and seconds > _WORTH_CACHING and not builder.installed_cache:
            message = f"with ccache, a rebuild would save most of these {seconds:.0f} s"
            yield rules.NO_COMPILER_CACHE.at("ccache", message)
        run.stage.summary = ", ".join(file.name for file in run.record.files)

    @property
    def _has_binaries(self) -> bool:
        return any(wheel.binaries for wheel in self._wheels)

    def _build(self) -> Built:
        run, builder = self._run, self._builder
        self._provide(builder.declared_requirements())
        builder.run_before_commands()
        self._guesses.repeat_last_build(run.record.torch)
        more = builder.backend_requirements()
        if not all(map(self._environment.has, more)):
            self._provide(more)
        if self._naming and (own := builder.own_identity()):
            self._own = own
            builder.export_identity(self._naming.apply(own))
        self._guesses.add(expected_metadata(run.project, builder.tree), run.record.torch)
        run.progress.doing("building the wheel")
        with counting(run.progress, CompileProgress(builder.launcher, builder.build_dir, self._log).describe):
            return builder.build_files()

    def _provide(self, requirements: list[str]) -> None:
        run, environment = self._run, self._environment
        run.progress.doing("preparing the build environment")
        environment.provide(requirements)
        if not environment.isolated:
            run.record.torch = environment.torch
            return
        run.record.add_environment("build", environment.isolated.pins, self._python.version, environment.torch)
        if "smoke" in run.stages and (vendor := run.gpu_to_use(None)):
            check_gpu(run.record, self._runner, vendor, environment.isolated)

    def _identities(self, metadata: Metadata) -> tuple[Identity, Identity]:
        """Return the project's own identity and the one to publish under, given a built file's metadata."""
        own = self._own or Identity(metadata.name, metadata.version)
        self._run.record.project = own.name
        return own, self._naming.apply(own) if self._naming else own

    def _store_wheel(self, file: Path) -> Iterator[Finding]:
        run = self._run
        wheel = run.read_built_wheel(file, self._builder.build_dir / "tmp")
        faults = archive.check_safety(wheel)
        yield from faults
        if has_errors(faults, run.config.allow):
            return
        _, wanted = self._identities(wheel.metadata)
        run.record.wheels.append(self._normalizer.write_wheel(wheel, wanted, run.repack))
        self._wheels.append(wheel)
        if wheel.binaries and (torch := self._environment.torch_version()):
            run.record.tools["torch"] = torch  # the repair stage pins the requirement to it
        if linux_platforms(wheel) and wheel.binaries:
            needs = Needs(wheel, run.config.environment.provided_names, run.config.repair.exclude)
            save_for_grafting(
                needs, self._builder, self._normalizer.package_folders, self._temporary_since, run.folder.graft
            )

    def _check_build(self, lfs_pointers: dict[str, bytes]) -> Iterator[Finding]:
        """Check that the build was the one that was meant: with all its sources, and the right options."""
        run, builder, copy = self._run, self._builder, self._copy
        log = self._read_log()
        yield from log.check_fallback(run.project.path, has_binaries=self._has_binaries)
        commands = collect_commands(builder, log.output)
        shipped = ShippedFiles(self._wheels, sorted(run.folder.graft.glob("*")), builder.build_dir / "tmp")
        yield from compile_flags.check(commands, shipped, builder.tree)
        used_folders = missing_sources.compiler_folders(commands, builder.tree, copy.project)
        yield from missing_sources.check_submodules(copy, self._wheels, used_folders)
        yield from missing_sources.check_embedded_pointers(lfs_pointers, shipped)

    def _store_sdists(self, built: Built) -> Iterator[Finding]:
        """Put into the record only the sdists that a wheel has been built from."""
        run = self._run
        is_wanted = run.config.build.sdist
        if is_wanted and not built.sdists:
            hint = "Let the command write the sdist into $WHEEL_CHECK_OUT too."
            yield rules.SDIST_LEFT_OUT.at("build.command", "it wrote no .tar.gz file", hint=hint)
        for file in built.sdists:
            if not is_wanted:
                hint = (
                    "To publish it, set `build.sdist = true`. wheel-check then builds it once, to prove that it works."
                )
                yield rules.SDIST_LEFT_OUT.at(file.name, "it is not known to build, so it is not published", hint=hint)
                continue
            sdist = read_sdist(file)
            if file != built.used_sdist:
                run.progress.doing(f"building a wheel from {file.name}")
                if fault := sdist_trial.check(file, self._wheels, self._builder, self._environment, self._log):
                    yield fault
                    continue
            yield from missing_sources.check_sdist_pointers(sdist, self._builder.tree)
            own, wanted = self._identities(Metadata(sdist.pkg_info))
            backend = run.project.setting("build-system", "build-backend") or "setuptools"
            if path := self._normalizer.write_sdist(sdist, own, wanted, backend):
                run.record.sdists.append(run.folder.register(path))
            else:
                message = f"it cannot be made to build as {wanted.name} {wanted.version}"
                yield rules.SDIST_LEFT_OUT.at(file.name, message)

    def _read_log(self) -> BuildLog:
        return BuildLog(self._log, self._builder.tree, self._builder.variables["PATH"])


def _naming(run: Run) -> Naming | None:
    """Return how to rename the wheel, or None if it keeps the project's own name and version."""
    templates, record = run.config.channel(run.record.channel), run.record
    if not templates.renames:
        return None
    source = record.source
    return Naming(record.channel, templates, record.variant, record.run_time, source.commit, source.time, record.tags)


def _tags(run: Run) -> list[str]:
    """Return the tags of the commit. A replay keeps the recorded ones, because {rc} comes from them."""
    commit = run.record.source.commit
    if run.replay and run.replay.source.commit == commit:
        return run.replay.tags
    return release_tags(run.project.path, commit)


def _replay_differences(replayed: Record, current: Record) -> Iterator[Finding]:
    then = {"commit": replayed.source.commit, "Python": replayed.python, **replayed.tools}
    now = {"commit": current.source.commit, "Python": current.python, **current.tools}
    if current.image and not replayed.image:
        yield rules.REPLAY_DIFFERS.at("image", f"the recorded run had no image; this one has {current.image}")
    then.pop("torch", None)  # it is known only after the build, and the replay has the recorded packages
    for name, value in then.items():
        if now.get(name) != value:
            yield rules.REPLAY_DIFFERS.at(name, f"the recorded run had {value}; this one has {now.get(name) or 'none'}")
