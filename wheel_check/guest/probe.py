"""Runs the smoke stage's tree of steps, each in a fork of the process that ran its parent.

probe.py FOLDER [STEP [MODULE]]. Results go to files in FOLDER, never to standard output, which belongs to the wheel.
"""

from __future__ import annotations

import ctypes
import faulthandler
import json
import os
import re
import runpy
import signal
import sys
import threading
import traceback
import warnings
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any, NoReturn

from .import_monitor import Watch
from .runtimes import is_gpu_initialised

Step = dict[str, Any]
_HIDING = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


class Probe:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.plan = json.loads((folder / "plan.json").read_bytes())
        self.steps: list[Step] = self.plan["steps"]
        self.current, self.pid = 0, os.getpid()
        self.watch = Watch(set(self.plan["owned"].values()), lambda path: self.tell(self.current, loading=path))

    def tell(self, number: int, **facts: Any) -> None:
        if os.getpid() == self.pid:  # not a copy of us that the wheel forked
            with (self.folder / f"{number}.json").open("a") as file:
                file.write(json.dumps(facts) + "\n")

    def told(self, number: int) -> dict[str, Any]:
        file = self.folder / f"{number}.json"
        lines = file.read_text().splitlines() if file.exists() else []
        return {name: value for line in lines for name, value in json.loads(line).items()}

    def run_children(self, numbers: list[int]) -> None:
        waiting = [(number, False) for number in reversed(numbers)]
        running: dict[int, tuple[int, bool]] = {}
        # After this, a fork may fail where a new process would not; so a failure gets a second try.
        forks_are_doubtful = threading.active_count() > 1 or is_gpu_initialised()
        has_native_threads = len(os.listdir("/proc/self/task")) > 1  # OpenMP deadlocks in a fork
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        while waiting or running:
            while waiting and len(running) < self.plan["width"]:
                number, afresh = waiting.pop()
                step = self.steps[number]
                is_imported = (
                    step["target"] in sys.modules or self.plan["owned"].get(step["member"]) in self.watch.imported
                )
                if step["kind"] == "import" and is_imported and step["is_inner"]:
                    self.tell(number, done=True, status=0)
                    waiting += ((child, False) for child in step["children"])
                else:
                    running[self.start(number, afresh)] = number, afresh
            pid, status = os.wait() if running else (0, 0)
            if pid in running:
                number, afresh = running.pop(pid)
                is_doubtful = forks_are_doubtful or (has_native_threads and "error" not in self.told(number))
                if status and is_doubtful and not afresh:
                    (self.folder / f"{number}.json").unlink(missing_ok=True)
                    waiting.append((number, True))
                    continue
                self.tell(number, status=os.waitstatus_to_exitcode(status))
                step = self.steps[number]
                if status and step["fallback"] and (step["kind"] == "load" or self.told(number).get("partner")):
                    waiting.append((step["fallback"], False))

    def start(self, number: int, afresh: bool) -> int:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            pid = os.fork()
        if pid == 0 and afresh:
            first = ["torch"] if "torch" in sys.modules else []
            os.execv(sys.executable, [sys.executable, "-m", __spec__.name, str(self.folder), str(number), *first])
        if pid == 0:
            self.run(number)
        return pid

    def run(self, number: int) -> NoReturn:
        step, self.current, self.pid = self.steps[number], number, os.getpid()
        output = os.open(self.folder / f"{number}.out", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        os.dup2(output, 1)
        os.dup2(output, 2)
        stacks = os.open(self.folder / f"{number}.stack", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        faulthandler.enable(stacks)
        self.watch.reset()
        self.set_deadline(stacks)
        try:
            for module in step["before"]:
                import_module(module)
            facts = getattr(self, "do_" + step["kind"])(step) or {}
        except BaseException as error:
            self.finish(**_describe(error))
            _leave(1)
        self.finish(**facts)
        if os.getpid() == self.pid:
            faulthandler.cancel_dump_traceback_later()
            signal.alarm(0)
            self.run_children(step["children"])
        if step["is_inner"] and not step["member"]:
            _leave(0)
        self.set_deadline(stacks)  # destructors and exit handlers can crash or hang too
        if step["is_inner"]:
            ctypes.PyDLL(None).exit(0)  # the library's own, without the cost of Python's
        raise SystemExit(0)

    def set_deadline(self, stacks: int) -> None:
        # The watchdog is a C thread, which needs neither the GIL nor a signal. The alarm outlasts it at exit.
        faulthandler.dump_traceback_later(self.plan["timeout"], file=stacks, exit=True)
        signal.alarm(int(self.plan["timeout"]) + 3)

    def finish(self, **facts: Any) -> None:
        watch = self.watch
        watch.conclude(self.steps[self.current]["target"])
        self.tell(
            self.current, done=True, libraries=watch.libraries, failures=watch.failures, harms=watch.harms, **facts
        )

    def do_import(self, step: Step) -> dict[str, Any]:
        if step["retries"]:  # a module in an import cycle may have to be entered through its partner
            import_module(self.told(step["retries"])["partner"])
        version = vars(import_module(step["target"])).get("__version__")
        return {"version": version if isinstance(version, str) else ""}

    def do_until_torch(self, step: Step) -> None:
        """All that a package does before it imports torch. The rest is tried where torch is loaded."""
        probe = self

        class StopAtTorch:
            def find_spec(self, name: str, *_: Any) -> None:
                if name == "torch":
                    probe.finish()
                    _leave(0)

        sys.meta_path.insert(0, StopAtTorch())
        import_module(step["target"])

    def do_without_gpu(self, step: Step) -> None:
        os.environ.update(dict.fromkeys(_HIDING, "-1"))
        import_module(step["target"])

    def do_load(self, step: Step) -> None:
        library = ctypes.CDLL(step["target"], os.RTLD_NOW)
        if step["retries"]:
            # Opening a library that the package opened lazily binds nothing, so ask for what was missing.
            first = self.told(step["retries"]).get("error", "")
            if (symbol := re.search(r"undefined symbol: ([\w.$]+)", first)) and not any(
                hasattr(scope, symbol[1]) for scope in (library, ctypes.CDLL(None))
            ):
                raise OSError(f"{step['target']}: {symbol[0]}")

    def do_entry_point(self, step: Step) -> None:
        module, _, attributes = step["target"].partition("[")[0].replace(" ", "").partition(":")
        found = import_module(module)
        for attribute in filter(None, attributes.split(".")):
            found = getattr(found, attribute)
        if not callable(found):
            raise TypeError(f"{step['target']} is not callable")

    def do_operator(self, step: Step) -> None:
        if not find_spec("torch"):
            raise LookupError("torch is not among the wheel's dependencies")
        import torch

        namespace, _, rest = step["target"].replace("::", ".").partition(".")
        name, _, overload = rest.partition(".")
        if not hasattr(getattr(torch.ops, namespace), name):
            raise LookupError("it is not registered once the package has been imported")
        overloads = [overload] if overload else getattr(getattr(torch.ops, namespace), name).overloads()
        device = self.plan["device"]
        keys = [kind + device for kind in ("", "Sparse", "SparseCsr", "Quantized")]
        keys += ["CompositeImplicitAutograd", "CompositeExplicitAutograd", "CompositeExplicitAutogradNonFunctional"]
        names = [f"{namespace}::{name}.{each}".removesuffix(".default") for each in overloads]
        if not any(torch._C._dispatch_has_kernel_for_dispatch_key(each, key) for each in names for key in keys):
            raise LookupError(f"it is registered, but has no {device} kernel")

    def do_script(self, step: Step) -> None:
        sys.argv = [step["target"]]
        try:
            runpy.run_path(step["target"], run_name="__main__")
        except SystemExit as stop:
            if stop.code:
                raise


def _describe(error: BaseException) -> dict[str, Any]:
    lines = traceback.format_exception(type(error), error, error.__traceback__)
    theirs = [line for line in lines if not re.match(r'  File "(<frozen|.*/(_wheel_check|importlib)/)', line)]
    *_, (innermost, _) = traceback.walk_tb(error.__traceback__)
    return {
        "partner": innermost.f_globals.get("__name__") if "partially initialized" in str(error) else None,
        "error": f"{type(error).__name__}: {error}"[:2000],
        "traceback": "".join(theirs)[-8000:],
        "absent": (error.name or "") if isinstance(error, ModuleNotFoundError) else "",
    }


def _leave(status: int) -> NoReturn:
    try:
        sys.stdout.flush()
    finally:
        os._exit(status)


if __name__ == "__main__":
    del sys.path[0]
    # A package that uses this without importing it must fail here as it does for users.
    del sys.modules["importlib.util"], vars(sys.modules["importlib"])["util"]
    probe = Probe(Path(sys.argv[1]))
    probe.watch.take_stock()
    if len(sys.argv) > 2:
        probe.steps[int(sys.argv[2])].update(
            is_inner=False, before=sys.argv[3:] + probe.steps[int(sys.argv[2])]["before"]
        )
        probe.run(int(sys.argv[2]))
    probe.tell(0, done=True, libraries=probe.watch.libraries)
    probe.run_children(probe.steps[0]["children"])
    probe.tell(0, status=0)
