"""The command line, and its errors."""

import sys

import pytest

from wheel_check.cli import main


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["audit", "absent.whl"], "there is no file"),
        (["audit"], "there is no wheel"),
        (["run"], "no pyproject.toml"),
        (["test", "--shard", "0/2"], "I from 1 to N"),
        (["test", "--pytest-args", "-k 'open"], "No closing quotation"),
        (["run", "--channel", "beta"], "unknown channel"),
        (["run", "-C", "absent"], "not a folder"),
        (["explain", "link-missing"], "did you mean"),
        (["report", "."], "not a run folder"),
        (["frobnicate"], "invalid choice"),
    ],
)
def test_usage_errors(words, message, capsys):
    assert main(words) == 2
    assert message in capsys.readouterr().err


def test_other_systems_are_told_at_once(monkeypatch, capsys):
    monkeypatch.setattr(sys, "platform", "darwin")
    assert main(["run"]) == 3
    assert "Linux only" in capsys.readouterr().err


def test_explain(capsys):
    assert main(["explain", "pypi-local-version"]) == 0
    assert "2026-08-21" in capsys.readouterr().out
