"""The command line, and its errors."""

import re
import sys

import pytest

from wheel_check.cli import main
from wheel_check.cli.commands import COMMANDS, OPTIONS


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
        (["report", "."], "not a run folder: it has no report.json"),
        (["upload", "absent"], "not a run folder: it does not exist"),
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


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_a_command_lists_and_accepts_only_its_own_options(command, capsys):
    assert main([command.name, "--help"]) == 0
    assert set(re.findall(r"(?m)^  (?:-\w.*?, )?--([\w-]+)", capsys.readouterr().out)) == {"help", *command.options}
    arguments = {2: ["a", "b"], 1: ["a"], "+": ["a"]}.get(command.arguments and command.arguments[1], [])
    for name in OPTIONS.keys() - set(command.options):
        assert main([command.name, *arguments, f"--{name}=1" if OPTIONS[name].value else f"--{name}"]) == 2
        assert re.search(f"--{name} (is not an option of {command.name}|gives no full pass)", capsys.readouterr().err)


def test_a_session_that_uploads_does_not_pass_over_an_option_that_asks_for_less(capsys):
    assert main(["upload", "--no-gpu"], beside=["test", "upload"]) == 2
    assert "refusing to upload" in capsys.readouterr().err
    main(["upload", "--keep-going"], beside=["run", "upload"])
    assert "there is no wheel" in capsys.readouterr().err
