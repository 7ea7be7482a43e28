"""How each channel names its wheels, and which settings it depends on."""

from pathlib import Path

import pytest
from support import PURE_PROJECT, write
from support.uploads import in_process

from wheel_check.config.identity import Identity, Naming
from wheel_check.config.loading import Configuration
from wheel_check.config.schema import CHANNELS, Channel
from wheel_check.run.options import Options
from wheel_check.util.errors import UsageError


def version_for(template, own="1.2.0", tags=()):
    naming = Naming("rc", Channel(version=template), "cu130", "20270102031700", "1a2b3c4d", 0, tags)
    return naming.apply(Identity("demo", own)).version


def settings_for(text, channel):
    write({"wheel-check.toml": text})
    configuration = Configuration(Path())
    return configuration.settings(configuration.cells[0], channel)


@pytest.mark.parametrize(
    ("template", "own", "expected"),
    [
        ("{version}+{variant}", "1.2.0rc1", "1.2.0rc1+cu130"),
        ("{version}+{variant}", "1.2.0+gabc", "1.2.0+cu130"),
        ("{version}", "1.2.0+cpu", "1.2.0+cpu"),
        ("{base}.dev{run_time}", "1.2.0rc1", "1.2.0.dev20270102031700"),
        ("{base}.dev{today}", "1.2.0", "1.2.0.dev20270102"),
        ("{calver}", "1.2.0", "2027.1.2"),
    ],
)
def test_placeholders(template, own, expected):
    assert version_for(template, own) == expected


def test_the_number_of_an_rc_comes_from_the_tag():
    assert version_for("{base}rc{rc}", tags=["v1.2.0-rc2", "v1.2.0rc10", "other-v3.0rc11"]) == "1.2.0rc10"
    with pytest.raises(UsageError, match=r"\[rc\] uses \{rc\}, but the commit has no tag"):
        version_for("{base}rc{rc}", tags=["v1.2.0"])


@pytest.mark.parametrize("channel", CHANNELS)
@pytest.mark.parametrize("table", ["rc", "stable"])
def test_a_table_matters_only_in_its_own_channel(channel, table):
    before, after = settings_for("", channel), settings_for(f'{table}.name = "{{env:NOT_SET}}"', channel)
    assert (before.stage_digest("build") != after.stage_digest("build")) == (channel == table)
    if channel == table:
        with pytest.raises(UsageError, match="NOT_SET"):
            after.require_variables(["build"])
    else:
        after.require_variables(["build"])


@pytest.mark.parametrize("channel", ["nightly", "stable"])
def test_the_digests_of_stored_folders_stay(channel):
    settings = settings_for('nightly.version = "{base}.dev{today}+{variant}"', channel)
    assert (settings.digest[:16], settings.stage_digest("build")) == ("b82e99879d0143b8", "c50b45d3c0317abd")


def test_an_axis_with_a_similar_name_is_not_a_misspelling():
    settings = settings_for('matrix.runtime = ["a"]\nnightly.version = "1.dev{run_time}+{runtime}"', "nightly")
    assert settings.naming.version == "1.dev{run_time}+a"


@pytest.mark.parametrize("channel", ["rc", "stable"])
@pytest.mark.parametrize(("version", "status"), [("{version}", 2), ("{version}+{variant}", 0)])
def test_file_names_must_differ_in_every_channel(channel, version, status):
    config = f'matrix = {{}}\nvariants = {{ a = {{}}, b = {{}} }}\n{channel}.version = "{version}"'
    write(PURE_PROJECT | {"wheel-check.toml": config})
    result = in_process("matrix", f"--channel={channel}")
    assert (result.status, f"`{channel}.version`" in result.text) == (status, bool(status))
    if status:  # one job of several sees it too
        assert "same file name" in in_process("build", "--cell=a", f"--channel={channel}").text


@pytest.mark.parametrize("text", ["20270102031700", "2027-01-02T03:17:00Z", "2027-01-01T22:17:00.5-05:00"])
def test_the_run_time_can_be_handed_on(monkeypatch, text):
    monkeypatch.setenv("WHEEL_CHECK_RUN_TIME", text)
    assert Options.parse({}).run_time == "20270102031700"


@pytest.mark.parametrize("text", ["20270102", "1798859820", "20271302031700", "00010102031700", "$CI_TIME"])
def test_a_run_time_that_is_not_a_time(monkeypatch, text):
    monkeypatch.setenv("WHEEL_CHECK_RUN_TIME", text)
    with pytest.raises(UsageError, match="not a time"):
        Options.parse({})
