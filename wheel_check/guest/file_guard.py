"""Makes the project's files look absent when the wheel's code looks for them on its own.

The wheel's `__file__` cannot lead to them, but the working folder can. A hidden file is not an error by itself: code
that looks for an optional file goes on without it, as it does for a user. What cannot be decided here is reported as a
use of the file, which stages/test/suspect_files.py judges afterwards.
"""

from __future__ import annotations

import errno
import os
import sys
from _thread import get_ident
from os import fsdecode
from os.path import dirname, join, relpath
from posix import access, scandir, stat, utime
from stat import S_ISDIR

from .listings import Listings
from .provenance import Provenance, modules_in, shell_words
from .view import (
    BY_ABSOLUTE_PATH,
    BY_RELATIVE_PATH,
    DOUBTFUL,
    GIVEN,
    UNOWNED,
    WHEEL,
    View,
    absolute,
    as_import_machinery,
)

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import FrameType
    from typing import Any

    from .import_guard import ImportGuard

_OTHER_STARTS = ("os.exec", "os.posix_spawn")
_WATCHED_EVENTS = frozenset(
    ("open", "ctypes.dlopen", "sqlite3.connect", "subprocess.Popen", "os.system", "os.chdir", "exec", *_OTHER_STARTS)
)
_SHELL_LOGIC = ("||", "&&", ";", ">", "\n", "test ", "[ ")  # such a command may do without a file that it names
_CREATES_FILE = os.O_CREAT
_WRITES_FILE = os.O_WRONLY | os.O_RDWR


class FileGuard:
    """Hooks into opening, examining and listing files. It also reports that the wheel's Python code has run."""

    def __init__(self, view: View, provenance: Provenance, imports: ImportGuard) -> None:
        self._view, self._layout, self._provenance = view, view.layout, provenance
        self._imports = imports
        self._listings = Listings(view, provenance, self._hide)
        self._deciding: set[int] = set()  # threads; a decision reads files too

    def install(self) -> None:
        """Add an audit hook, and replace the functions of `os` that raise no audit event that could hide a file."""

        @as_import_machinery
        def audit(event: str, arguments: tuple[Any, ...]) -> None:
            if event in _WATCHED_EVENTS:
                __tracebackhide__ = True
                self._on_event(event, arguments)

        sys.addaudithook(audit)
        for name, is_hidden, answer in (
            ("stat", self._is_hidden_from_stat, _raise_not_found),
            ("access", self._is_hidden_from_stat, lambda _: False),
            ("lstat", self._is_hidden_file, _raise_not_found),
            ("listdir", self._is_hidden_folder, lambda _: []),
            ("scandir", self._is_hidden_folder, lambda _: scandir(self._layout["empty_folder"])),
            ("mkdir", self._is_hidden_folder, utime),  # it then counts as made during the tests
        ):
            original = getattr(os, name)
            adjust = self._listings.filter if name in ("listdir", "scandir") else None
            replacement = _Guarded(original, is_hidden, answer, adjust)
            setattr(os, name, replacement)
            for supported in (
                os.supports_fd,
                os.supports_dir_fd,
                os.supports_follow_symlinks,
                os.supports_effective_ids,
            ):
                if original in supported:
                    supported.add(replacement)

    def _on_event(self, event: str, arguments: tuple[Any, ...]) -> None:
        __tracebackhide__ = True
        if event == "exec":
            file = getattr(arguments[0], "co_filename", "<>")
            if self._view.owner_of_file(file) == WHEEL:
                self._view.report("WheelUsed")
            elif not file.startswith("<"):
                self._imports.check_script(file)
        elif event == "subprocess.Popen":
            _, command, folder, _ = arguments
            if folder is not None:
                self._require_enterable(folder)
            stays_here = folder is None or absolute(fsdecode(folder)) == absolute(".")
            self._check_command(command if stays_here and isinstance(command, list) else [])
        elif event == "os.system":
            self._check_command(["/bin/sh", "-c", fsdecode(arguments[0])])
        elif event in _OTHER_STARTS:
            self._check_command([])
        elif event == "os.chdir":
            self._require_enterable(arguments[0])
        elif event == "open":
            if not arguments[2] & _CREATES_FILE:
                self._require_visible(arguments[0])
            self._note_opened(arguments[0], is_written=bool(arguments[2] & _WRITES_FILE))
        elif event == "sqlite3.connect":
            self._require_visible(arguments[0])
            self._note_opened(arguments[0], is_written=True)
        elif "/" in str(arguments[0]):  # a bare library name is not a path
            self._require_visible(arguments[0])

    def _note_opened(self, path: Any, *, is_written: bool) -> None:
        """Note who opens a file of the project, and which of its own files the wheel's code opens."""
        if not isinstance(path, (str, bytes, os.PathLike)) or get_ident() in self._deciding:
            return
        given = fsdecode(path)
        file = absolute(given)
        is_data = not is_written and not file.endswith(".py")
        is_in_project = file.startswith(self._layout["copy"])
        if file.endswith(".pyc") or not (
            is_in_project or ((is_data or is_written) and file.startswith(self._layout["site"]))
        ):
            return
        owner, _ = self._view.caller()
        if is_in_project:
            by_tests = BY_ABSOLUTE_PATH if given.startswith("/") else BY_RELATIVE_PATH
            self._view.report_use({WHEEL: GIVEN, "": UNOWNED}.get(owner, by_tests), file)
        if owner != WHEEL:
            return
        installed = self._view.installed_path(file)
        if installed and is_written:
            self._view.report("WrittenByWheel", file=installed)
        elif installed and is_data:
            self._provenance.shipped_data.add(file)
        elif is_in_project and is_data:
            self._provenance.given_data.add(file)

    def _check_command(self, command: list[Any]) -> None:
        """Check what the wheel names in a command. The new process cannot know that it runs for the wheel."""
        __tracebackhide__ = True
        is_shell = len(command) == 3 and command[1] == "-c" and str(command[0]).endswith("sh")
        has_logic = is_shell and any(sign in str(command[2]) for sign in _SHELL_LOGIC)
        words = shell_words(str(command[2])) if is_shell else command
        text = " ".join(map(str, command))
        has_guards = self._loads_guards(list(map(str, words)))
        is_for_wheel = self._view.caller()[0] == WHEEL
        if not has_guards and (is_for_wheel or "python" in text):
            self._view.report("ProcessStarted")
        if not is_for_wheel:
            if not has_guards:
                self._view.report("ToolStarted")
            return
        for index, word in enumerate(words):
            is_option = isinstance(word, str) and word.startswith("-")
            path = word.rpartition("=")[2] if is_option else word
            if has_logic:
                self._is_hidden(path, lambda _, is_folder: not is_folder, only_reports=True)
            elif index or "/" in str(path):  # a program's bare name is looked up in PATH
                self._require_visible(path)
        if "python" in text:
            for module in modules_in(text):
                self._imports.check_for_subprocess(module, finds_source=not has_guards and "-I" not in words)

    def _loads_guards(self, words: list[str]) -> bool:
        """Return whether a command starts the environment's Python with its site-packages."""
        program = words[0] if words else ""
        is_ours = program in ("python", "python3") or program.startswith(self._layout["environment"] + "/bin/python")
        return is_ours and not any(word.startswith("-") and "S" in word for word in words)

    def _require_visible(self, path: Any) -> None:
        __tracebackhide__ = True
        if self._is_hidden_file(path):
            _raise_not_found(path)

    def _require_enterable(self, folder: Any) -> None:
        __tracebackhide__ = True
        if self._is_hidden_from_stat(folder):
            _raise_not_found(folder)

    def _is_hidden_file(self, path: Any) -> bool:
        return self._is_hidden(path, lambda _, is_folder: not is_folder)

    def _is_hidden_folder(self, path: Any) -> bool:
        return self._is_hidden(path, lambda _, is_folder: is_folder)

    def _is_hidden_from_stat(self, path: Any) -> bool:
        """Return whether a path is hidden. A folder with an absolute path is not: it may lie above a test's file."""
        return self._is_hidden(path, lambda is_relative, is_folder: is_relative or not is_folder)

    def _is_hidden(self, path: Any, can_hide: Callable[[bool, bool], bool], *, only_reports: bool = False) -> bool:
        """Return whether a path is hidden. `can_hide` is told whether it is relative, and whether it is a folder."""
        if isinstance(path, int) or get_ident() in self._deciding:
            return False
        self._deciding.add(get_ident())
        try:
            return self._decide(fsdecode(path), can_hide, only_reports)
        except Exception:  # a bad path, a removed folder or a test's mock: the real call deals with it
            return False
        finally:
            self._deciding.discard(get_ident())

    def _decide(self, given: str, can_hide: Callable[[bool, bool], bool], only_reports: bool) -> bool:
        is_relative = not given.startswith("/")
        if not is_relative and not given.startswith(self._layout["copy"]):
            return False
        if self._view.is_known_test_file(given):  # pytest examines it for each test
            return False
        owner, frame = self._view.caller()
        if not owner:
            self._view.report_use(UNOWNED, absolute(given))
        start = self._view.working_folder() if owner == WHEEL else ""
        if not frame or not start:  # a test that changes the folder chooses what is in it
            return False
        path = absolute(given)
        if not self._view.in_project(path) or f"{start}/".startswith(f"{path}/"):
            return False
        status = stat(path)
        if not can_hide(is_relative, S_ISDIR(status.st_mode)) or status.st_ctime_ns > self._view.prepared_at:
            return False  # what was written during the tests is not the project's
        if not self._wheel_chose(path, start, frame, is_relative=is_relative):
            if not is_relative and self._provenance.wheel_may_have_chosen(path, relpath(path, start).split("/"), frame):
                self._view.report_use(DOUBTFUL, path)
            return False
        if only_reports:
            self._view.report_use(DOUBTFUL, path)
            return False
        # As when importlib.metadata searches: the tests' settings put it on sys.path.
        return path not in sys.path and self._hide(path, frame)

    def _hide(self, path: str, frame: FrameType) -> bool:
        """Report that the wheel looked for a file. Return whether it is hidden, which a waiver prevents."""
        name = relpath(path, self._layout["project"])
        is_waived = name in self._layout["waived_files"]
        reader = self._view.installed_path(frame.f_code.co_filename)
        self._view.report("HiddenFile", file=name, reader=reader, is_waived=is_waived)
        return not is_waived

    def _wheel_chose(self, path: str, start: str, frame: FrameType, *, is_relative: bool) -> bool:
        """Return whether the wheel's code got to a path on its own, from one of the folders that it can know."""
        routes = [(relpath(path, start), is_relative)]
        module = absolute(frame.f_code.co_filename)
        if path.startswith(f"{dirname(module)}/") and self._view.in_project(module):
            # The module was run by the path of its source, so its __file__ is in the project.
            beside = relpath(path, dirname(module))
            if not self._is_shipped(join(dirname(self._view.installed_path(module)), beside)):
                routes.append((beside, True))
            elif not is_relative:
                return False
        elif (in_package := self._view.path_in_package(path)) and not self._is_shipped(in_package):
            routes.append((in_package, is_relative))  # from an entry of sys.path
        return any(
            self._provenance.wheel_chose_file(path, route.split("/"), frame, is_relative=has_known_start)
            for route, has_known_start in routes
        )

    def _is_shipped(self, installed: str) -> bool:
        return access(join(self._layout["site"], installed), os.F_OK)


class _Guarded:
    """A function of `os` that returns `answer` for a hidden path. Like a built-in, it does not bind to a class."""

    def __init__(
        self,
        function: Callable[..., Any],
        is_hidden: Callable[[Any], bool],
        answer: Callable[[Any], Any],
        adjust: Callable[[Any, Any], Any] | None,
    ) -> None:
        self._adjust = adjust  # gets the path and the real result
        self.__wrapped__, self._is_hidden, self._answer = function, is_hidden, answer
        self.__module__, self.__name__, self.__qualname__ = "os", function.__name__, function.__name__

    @as_import_machinery
    def __call__(self, *arguments: Any, **options: Any) -> Any:
        __tracebackhide__ = True
        if arguments and options.get("dir_fd") is None and self._is_hidden(arguments[0]):
            return self._answer(arguments[0])
        result = self.__wrapped__(*arguments, **options)
        return self._adjust(arguments[0] if arguments else options.get("path"), result) if self._adjust else result

    def __reduce__(self) -> str:
        return self.__name__


def _raise_not_found(path: Any) -> None:
    __tracebackhide__ = True
    message = "No such file or directory (it is in the project, but a user's working folder would not have it)"
    raise FileNotFoundError(errno.ENOENT, message, os.fspath(path))
