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
    following: dict[pytest.Item, pytest.Item | None] = {}  # a plugin that runs a test again also tears it down again

    def next_test(item: pytest.Item) -> pytest.Item | None:
        nonlocal selected
        session = item.session
        if session.shouldfail or session.shouldstop or os.getpid() != worker:
            return None
        if item not in following and item is session.items[-1]:
            channel().send("WantsMore")
            more = select(collected, channel().receive(), selected)
            session.items += more
            session.testscollected = selected = selected + len(more)
            following[item] = more[0] if more else None
        return following.get(item)

    def before_hook(name: str, _: object, arguments: Any) -> None:
        if name == "pytest_runtest_teardown" and not arguments["nextitem"]:
            arguments["nextitem"] = next_test(arguments["item"])

    def after_hook(_: object, name: str, __: object, arguments: Any) -> None:
        if name == "pytest_runtest_protocol":  # a plugin may have run the test in a fork, where nothing is asked
            next_test(arguments["item"])

    config.pluginmanager.add_hookcall_monitoring(before_hook, after_hook)


def has_own_loop(config: pytest.Config) -> bool:
    """Return whether a plugin may replace pytest's loop over the tests. It could miss tests that are added later."""
    hooks = [hook for hook in config.hook.pytest_runtestloop.get_hookimpls() if hook.plugin_name != "main"]
    return not all(hook.hookwrapper or getattr(hook, "wrapper", False) for hook in hooks)
