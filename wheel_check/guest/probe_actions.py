"""What the probe does for each kind of step."""

from __future__ import annotations

import ctypes
import os
import runpy
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from .import_monitor import ImportMonitor, global_provider
from .probe_batch import Batch
from .probe_reports import ReportFile, exit_now
from .probe_scripts import ProgramGuard, check_definition
from .runtimes import NO_GPUS

Step = dict[str, Any]  # `Step` in stages/smoke/steps.py describes the fields
_KEYS_FOR_ANY_DEVICE = (
    "CompositeImplicitAutograd",
    "CompositeExplicitAutograd",
    "CompositeExplicitAutogradNonFunctional",
)


class Actions:
    """Performs a step in this process. An exception means that the step failed."""

    def __init__(self, plan: dict[str, Any], report: ReportFile, monitor: ImportMonitor) -> None:
        self._plan, self._report, self._monitor = plan, report, monitor
        self._guard = ProgramGuard(plan["programs"], plan["packages"])

    def perform(self, step: Step) -> None:
        """Import what the step needs first, and then do what its kind says."""
        actions: dict[str, Callable[[Step], None]] = {
            "import": self._import,
            "until": self._import_until,
            "without_gpu": self._import_without_gpu,
            "batch": self._import_batch,
            "packages": self._import_packages,
            "load": self._load,
            "symbols": self._look_up_symbols,
            "command": self._resolve_entry_point,
            "plugin": self._resolve_entry_point,
            "shipped_script": self._import_for_script,
            "operator": self._find_operator,
            "script": self._run_script,
        }
        for module in step["before"]:
            import_module(module)
        actions[step["kind"]](step)

    def _import(self, step: Step) -> None:
        if step["target"] in self._plan["programs"]:
            self._import_guarded(step["target"])
            return
        with _hidden_in_parents(step["head_start"]):
            version = getattr(import_module(step["target"]), "__dict__", {}).get("__version__")
        if isinstance(version, str):
            self._report.write(version=version)

    def _import_until(self, step: Step) -> None:
        """Run all that a package does before it imports a slow module. Another step runs the rest, with that loaded."""
        report, monitor = self._report, self._monitor

        class Stop:
            def find_spec(self, name: str, *_: Any) -> None:
                if name in step["names"]:
                    report.write(done=True, **monitor.conclude(step["target"]))
                    exit_now(0)

        sys.meta_path.insert(0, Stop())
        self._import(step)

    def _import_without_gpu(self, step: Step) -> None:
        os.environ.update(NO_GPUS)
        self._import(step)

    def _import_batch(self, step: Step) -> None:
        Batch(self._report, self._monitor, self._import_guarded, self._plan["timeout"]).run(step["names"])

    def _import_packages(self, step: Step) -> None:
        for module in step["names"]:
            with suppress(Exception):  # each has passed alone, but two of them may exclude each other
                self._import_guarded(module)

    def _import_guarded(self, module: str) -> None:
        package, _, name = module.rpartition(".")
        with self._guard.active():
            if name == "__main__" and module in self._plan["sources"]:  # it is a program, with or without a guard
                import_module(package)
                self._guard.run_imports(self._plan["sources"][module], package)
            else:
                import_module(module)

    def _load(self, step: Step) -> None:
        for path in step["names"]:
            with suppress(OSError):  # the error for the target will name what is missing
                ctypes.CDLL(path)
        ctypes.CDLL(step["target"], os.RTLD_NOW)

    def _look_up_symbols(self, step: Step) -> None:
        self._report.write(providers={symbol: global_provider(symbol) for symbol in step["names"]})

    def _resolve_entry_point(self, step: Step) -> None:
        """Find the object of an entry such as `package.module:Class.method [extra]`."""
        module, _, attributes = step["target"].partition("[")[0].replace(" ", "").partition(":")
        is_command = step["kind"] == "command"
        is_imported = False
        try:
            with self._guard.active():
                found = import_module(module)
                is_imported = True
                for attribute in filter(None, attributes.split(".")):
                    found = getattr(found, attribute)
                if is_command:
                    _check_callable_without_arguments(found, step["target"])
        except ModuleNotFoundError:  # an extra may excuse this, but not what the text shows
            self._check_text(module, attributes, is_command)
            raise
        if not is_imported:  # it would have started a program
            self._check_text(module, attributes, is_command)

    def _check_text(self, module: str, attributes: str, is_command: bool) -> None:
        if attributes and module in self._plan["sources"]:
            check_definition(self._plan["sources"][module], attributes.partition(".")[0], is_command)

    def _import_for_script(self, step: Step) -> None:
        sys.path.insert(0, os.path.dirname(step["target"]))  # as Python does for a script
        with self._guard.active():
            self._guard.run_imports(step["target"])

    def _find_operator(self, step: Step) -> None:
        if not find_spec("torch"):
            raise LookupError("torch is not among the wheel's dependencies")
        import torch

        namespace, _, rest = step["target"].replace("::", ".").partition(".")
        name, _, overload = rest.partition(".")
        if not hasattr(getattr(torch.ops, namespace), name):
            raise LookupError("it is not registered once the package has been imported")
        overloads = [overload] if overload else getattr(getattr(torch.ops, namespace), name).overloads()
        device = self._plan["device"]
        keys = [layout + device for layout in ("", "Sparse", "SparseCsr", "Quantized")] + list(_KEYS_FOR_ANY_DEVICE)
        names = [f"{namespace}::{name}.{each}".removesuffix(".default") for each in overloads]
        if not any(torch._C._dispatch_has_kernel_for_dispatch_key(each, key) for each in names for key in keys):
            raise LookupError(f"it is registered, but has no {device} kernel")

    def _run_script(self, step: Step) -> None:
        sys.argv = [step["target"]]
        try:
            runpy.run_path(step["target"], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise


@contextmanager
def _hidden_in_parents(modules: list[str]) -> Iterator[None]:
    """Take modules out of their packages for a while, so that code which uses one without importing it fails.

    Sound code can fail too. The try in a new process tells them apart.
    """
    hidden = []
    for module in modules:
        package, _, name = module.rpartition(".")
        names = getattr(sys.modules.get(package), "__dict__", {})
        if module in sys.modules and names.get(name) is sys.modules[module]:
            hidden.append((names, name, names.pop(name)))
    yield
    for names, name, value in hidden:
        names.setdefault(name, value)


def _check_callable_without_arguments(function: Any, name: str) -> None:
    """Raise an error unless `sys.exit(function())`, which is all that a console script does, can work."""
    import inspect  # only now, so that a package which forgets to import it still fails

    if not callable(function):
        raise TypeError(f"{name} is not callable")
    if inspect.iscoroutinefunction(function) or inspect.isgeneratorfunction(function):
        raise TypeError(f"{name} is an async function or a generator, so the script would end without running it")
    try:
        signature = inspect.signature(function, follow_wrapped=False)  # a decorator may supply the arguments
    except (ValueError, TypeError):
        return  # compiled functions often have no signature
    try:
        signature.bind()
    except TypeError as error:
        raise TypeError(f"{name} cannot be called without arguments: {error}") from None
