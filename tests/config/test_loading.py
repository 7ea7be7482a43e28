import datetime
import itertools
import json
import re
import tomllib
from pathlib import Path
from typing import get_args, get_origin

import jsonschema
import msgspec
import pytest
from support import ROOT, write

from wheel_check.cli.configuration import load_configuration
from wheel_check.config import loading
from wheel_check.config.checking import json_schema
from wheel_check.config.checking import json_schema as schema
from wheel_check.config.loading import Configuration
from wheel_check.config.schema import Config, Table
from wheel_check.run.options import Options
from wheel_check.util.errors import UsageError

FULL = """
[environment]
constraints = ["torch==2.13.0"]
[build]
env = { MAX_JOBS = 4, A = "b" }
[audit]
max-size = "100 MiB"
gpu-archs = [8.0, "9.0+PTX"]
[[test.override]]
match = "tests/*"
retries = 2
reason = "variance"
until = 2030-01-01
[[allow]]
rule = "link-missing-library"
reason = "AMD only"
[variants.cpu]
[variants.cuda]
gpu = "cuda"
build.env = { A = "c" }
[[variants.cuda.allow]]
rule = "gpu-ptx-only"
reason = "small"
"""


def load(text):
    Path("wheel-check.toml").write_bytes(text if isinstance(text, bytes) else text.encode())
    return load_variants()


def load_variants():
    configuration = load_configuration(Options.parse({}))
    return {cell.name: configuration.settings(cell).config for cell in configuration.cells}


def test_a_project_needs_no_configuration():
    assert list(load_variants()) == ["default"]


def test_variants_override_keys_and_add_to_lists_of_tables():
    variants = load(FULL)
    assert list(variants) == ["cpu", "cuda"]
    assert variants["cuda"].build.env == {"MAX_JOBS": 4, "A": "c"}
    assert [allow.rule for allow in variants["cuda"].allow] == ["link-missing-library", "gpu-ptx-only"]
    assert variants["cpu"].audit.targets == [("sm_80", False), ("sm_90", True)]
    assert len({Configuration(Path()).settings(cell).digest for cell in Configuration(Path()).cells}) == 2


@pytest.mark.parametrize("saved", [FULL.replace("\n", "\r\n").encode(), FULL.encode("utf-8-sig")])
def test_files_from_windows_mean_the_same(saved):
    assert load(saved) == load(FULL)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[audit]\nmax_size = 1", r"unknown key 'audit.max_size' \(did you mean 'max-size'"),
        ("[tets]", "did you mean 'test'"),
        ("[variants.a.test]\ntimout = 1\n[smoke]\nop = []", "(?s)smoke.op.*variants.a.test.timout"),
        ('gpu-archs = "8.0"', r"belongs under \[audit\]"),
        ("[audit", "line 1|end of document"),
        (FULL.encode("utf-16"), "not UTF-8"),
        ('repair.strategy = "auditweel"', 'must be "auditwheel", "retag" or "none", .*did you mean'),
        ('audit.max-size = "100 Mbit"', "not a size"),
        ('audit.gpu-archs = "H100"', "not a GPU architecture"),
        ('test.timeout = "0m"', 'test.timeout must be a time of .*, not "0m"'),
        ('smoke.timeout = "10 ms"', "smoke.timeout must be a time"),
        ('test.paths = "tests"', 'test.paths must be a list in square brackets, not "tests"'),
        ("build.env.A = true", "build.env.A must be text in quotes or a whole number, not true"),
        ('build.root = "b"\nci.shards = 0', "(?s)root must be a path .*shards must be a whole number from 1 to 256"),
        ('smoke.ops = ["a::b", "c"]', "entry 2 of smoke.ops must be an operator"),
        ('publish.index-url = "me:secret@example.org"', "must be a URL .*, not the text that it has$"),
        ('[allow]\nrule = "x"', r"start each with \[\[allow\]\]"),
        ('[[check]]\nname = "x"', "entry 1 of check needs the key 'command'"),
        ('nightly.version = "{base"', "the braces do not match"),
        ("[test]\ngpu = 'cuda'", "belongs above the first table"),
        ("[smoke]\ngpu_archs = '8.0'", r"'gpu-archs' belongs under \[audit\]"),
        ("timeout = 5", r"belongs under \[build\] or \[smoke\] or \[test\]"),
        ("[environment]\nindex-url = 'x'", "the keys here are constraints"),
        ("[build]\njobs = 4", "the keys here are"),
        ("[test]\nexclude = []", "the keys here are"),
        ("[repair]\ntimeout = 5", "the keys here are"),
        ('environment.constraints = ["torch=2"]', "not a requirement"),
        ('nightly.version = "{bse}"', "did you mean 'base'"),
        ('nightly.name = "{name.__class__}"', "unknown placeholder"),
        ('[[allow]]\nrule = "link-missing-library"', "reason"),
        ('[[allow]]\nrule = "link-mising-library"\nreason = "x"', "did you mean 'link-missing-library'"),
        ('[[allow]]\nrule = "test-failed"\nreason = "x"', "cannot be waived"),
        ('[[test.override]]\nmatch = "*"\nreason = " "', "reason"),
        ('[[test.override]]\nmatch = "*"\nreason = "x"\nvariants = ["gpu"]', "unknown variant 'gpu'"),
        ('[variants."../x"]', "variant name"),
        ('publish = { repository = "pypi", repository-url = "https://example.org" }', "not both"),
    ],
)
def test_each_fault_is_named(text, message):
    with pytest.raises(UsageError, match=message):
        load(text)


@pytest.mark.parametrize(
    ("text", "hint"),
    [("gpu =\u00a0'cuda'", "NO-BREAK SPACE"), ("\ngpu = \u201ccuda\u201d", "QUOTATION"), ("gpu =\n", "^$")],
)
def test_a_pasted_character_is_named(text, hint):
    with pytest.raises(UsageError) as raised:
        load(text)
    assert re.search(hint, raised.value.hint)


def every_key(struct=Config, prefix=()):
    for field in msgspec.structs.fields(struct):
        path = (*prefix, field.encode_name)
        yield path
        for inner in (field.type, *get_args(field.type)):
            if get_origin(inner) is None and isinstance(inner, type) and issubclass(inner, Table):
                yield from every_key(inner, path if inner is field.type else (*path, 0))


def test_any_value_of_any_key_loads_or_gets_a_plain_sentence(monkeypatch):
    values = ["", " ", "x y", "{", "\0", -1, 0, 10**9, 1.5, float("nan"), True, datetime.time(1), [], [""], [1], [[]]]
    values += [{}, {"": ""}, {"a": [1]}, [{}]]
    required = {"override": {"match": "*", "reason": "r"}, "allow": {"rule": "x", "reason": "r"}}
    required["check"] = {"name": "n", "command": "c"}
    for path, table in itertools.product(every_key(), values):
        for part in reversed(path):
            table = [required[path[path.index(0) - 1]] | table] if part == 0 else {part: table}
        monkeypatch.setattr(loading, "find_settings", lambda *_, table=table: (Path("file"), table))
        try:
            Configuration(Path())
        except UsageError as error:
            assert not re.search(r"Expected|Invalid|Object |`(str|int|array|object)|\\[wdS]|the manual", str(error))
            assert path[0] in str(error)


@pytest.mark.parametrize(
    ("text", "seconds"), [("90", 90), ("10m", 600), ("1.5 h", 5400), ("1h30m", 5400), ("10 min", 600), ("1d", 86400)]
)
def test_times(text, seconds):
    assert load(f'build.timeout = "{text}"')["default"].build.timeout == seconds


def test_every_time_in_the_schema_takes_text():
    tables = json_schema()["$defs"].values()
    times = [key for table in tables for key in table["properties"].values() if "a time of" in str(key)]
    assert len(times) > 5
    assert all("minutes" in str(key) for key in times)
    assert load('publish.verify-wait = "2m"')["default"].publish.verify_wait == 120


def test_pyproject_and_its_near_misses():
    write({"pyproject.toml": "[tool.wheel-check.smoke]\ntimeout = 5"})
    assert load_variants()["default"].smoke.timeout == 5
    with pytest.raises(UsageError, match="both"):
        load("")
    write({"pyproject.toml": "[tool.wheel_check.smoke]\ntimeout = 5"})
    with pytest.raises(UsageError, match=r"\[tool.wheel-check\]"):
        load_variants()


def test_the_schema_agrees_with_the_reader():
    example = tomllib.loads((ROOT / "examples/scaled_add/pyproject.toml").read_text())["tool"]["wheel-check"]
    for document in (example, json.loads(json.dumps(tomllib.loads(FULL), default=str))):
        jsonschema.validate(document, schema())
    jsonschema.validate(
        {"gpu": "{vendor}", "publish": {"index-url": "{env:URL}"}, "smoke": {"ops": ["a::{op}"]}}, schema()
    )
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"gpu": "vendor"}, schema())
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"variants": {"a": {"audit": {"max_size": 1}}}}, schema())
