"""The part of the pytest plugin that asks the supervisor for more tests, when several jobs share them."""

from __future__ import annotations

import os
from typing import Any

import pytest

from .channel import Selection, channel
from .plugin_common import HAS_RETRY, POSITION


def select(collected: list[pytest.Item], selection: Selection, first_position: int) -> list[pytest.Item]:
    """Return the selected tests, numbered from `first_position`."""
    for position in selection["with_retry"]:
        collected[position].stash[HAS_RETRY] = True
    selected = [collected[position] for position in selection["positions"]]
    for position, item in enumerate(selected, first_position):
        item.stash[POSITION] = position
    return selected


def ask_for_more(config: pytest.Config, collected: list[pytest.Item], selected: int) -> None:
    """Add tests to the session whenever its last one is about to be torn down.

    pytest must know the next test by then, to keep the fixtures that both use. If the worker asked any earlier, that
    test would wait behind a slow one while other jobs are idle.
    """
    worker = os.getpid()
    following: dict[pytest.Item, pytest.Item] = {}  # a plugin that runs a test again also tears it down again

    def before_hook(name: str, _: object, arguments: Any) -> None:
        nonlocal selected
        if name != "pytest_runtest_teardown" or arguments["nextitem"] or os.getpid() != worker:
            return
        item = arguments["item"]
        session = item.session
        if session.shouldfail or session.shouldstop:
            return
        if item is session.items[-1]:
            channel().send("WantsMore")
            if more := select(collected, channel().receive(), selected):
                session.items += more
                session.testscollected = selected = selected + len(more)
                following[item] = more[0]
        arguments["nextitem"] = following.get(item)

    config.pluginmanager.add_hookcall_monitoring(before_hook, lambda *_: None)
