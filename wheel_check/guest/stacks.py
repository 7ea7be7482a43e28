"""Lets the supervisor ask for the Python stacks, even while C code holds the GIL and blocks all signals."""

from __future__ import annotations

import ctypes
import faulthandler
import os
import signal

DUMP_SIGNAL = signal.SIGRTMIN + 7
_PR_SET_PTRACER = 0x59616D61


class Listener:
    """A C thread that sleeps with only our signal unblocked, so that the handler always has a thread to run on."""

    def __init__(self, output: int, supervisor: int) -> None:
        self._libc = ctypes.CDLL(None)
        self._thread: ctypes.c_ulong | None = None
        self._semaphore = (ctypes.c_long * 8)()
        self._libc.sem_init(self._semaphore, 0, 0)
        self._libc.prctl(_PR_SET_PTRACER, ctypes.c_ulong(supervisor), 0, 0, 0)  # for native stacks
        faulthandler.enable(output)
        faulthandler.register(DUMP_SIGNAL, output)
        os.register_at_fork(before=self.stop)  # Python warns of forking with threads, which a test could notice
        plain_fork = os.fork

        def fork() -> int:
            if pid := plain_fork():
                self.start()
            return pid

        vars(os)["fork"] = fork

    def start(self) -> None:
        """Start the thread, unless it is running."""
        if self._thread is None:
            thread = ctypes.c_ulong()
            before = signal.pthread_sigmask(signal.SIG_SETMASK, signal.valid_signals() - {DUMP_SIGNAL})
            failed = self._libc.pthread_create(ctypes.byref(thread), None, self._libc.sem_wait, self._semaphore)
            signal.pthread_sigmask(signal.SIG_SETMASK, before)
            self._thread = None if failed else thread

    def stop(self) -> None:
        """End the thread, if it is running."""
        thread, self._thread = self._thread, None
        if thread is not None:
            self._libc.sem_post(self._semaphore)
            self._libc.pthread_join(thread, None)
