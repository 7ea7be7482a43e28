"""The wheel against its source tree."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import PURE_PROJECT, SUFFIX, audit, compile_c, extension, make_wheel, write

from wheel_check.formats.python_imports import imported_words, parse, required_imports

MISSING = "archive-source-missing"
INIT = {"demo/__init__.py": ""}


def audit_without(left_out, shipped, base="", config=None, **options):
    """Audit a wheel that has `shipped`, in a project that also has `left_out`."""
    source = {base + name: text for name, text in (shipped | left_out).items() if isinstance(text, str)}
    write({"pyproject.toml": PURE_PROJECT["pyproject.toml"]} | source)
    return audit(make_wheel(shipped, **options), config=config)


@pytest.mark.parametrize(
    "code",
    [
        "import demo.sub.deep as deep",
        "from demo import (\n    other,  # a remark\n    sub,\n)",
        "from . \\\n import other, \\\n sub",
        "def f():\n    from .sub import x",
        "class A:\n    async def f(self):\n        if self.x: from . import sub",
        "try:\n    from . import sub\nexcept (KeyError, ValueError): pass",
        "try:\n    from . import sub\nfinally: pass",
        "try:\n    def f(): from . import sub\nexcept ImportError: pass",
        "try: pass\nexcept ImportError: pass\nelse: from . import sub",
        "if TYPE_CHECKING: pass\nelse: from . import sub",
        "if sys.platform == 'win32': pass\nelse: from . import sub",
        "if not sys.platform.startswith('darwin'): from . import sub",
        "if platform.system() != 'Windows': from . import sub",
        "if job.platform is False: from . import sub",
        "with open('x'): from . import sub",
        "x = importlib.import_module(\n    'demo.sub')",
        "x = import_module('.sub', __package__)",
        "x = import_module('.sub', package='demo')",
        "x = import_module(f'{__package__}.sub')",
        "x = import_module(__package__ + '.sub')",
        "if sys.platform in ('linux', 'darwin'): from . import sub",
        "if sys.platform.startswith(('win', 'cygwin')): pass\nelse: from . import sub",
    ],
)
def test_an_import_of_a_module_that_was_left_out_is_an_error(code):
    sub, shipped = {"demo/sub/__init__.py": ""}, INIT | {"demo/api.py": code}
    result = audit_without(sub, shipped)
    assert result.errors == {MISSING}
    assert "demo/sub/__init__.py it is in the source but not in the wheel, and demo/api.py" in result.says(MISSING)
    assert audit_without({}, shipped | sub).report["findings"] == []


@pytest.mark.parametrize(
    "code",
    [
        "def f():\n    try:\n        from . import sub\n    except (OSError, ModuleNotFoundError): pass",
        "try: import demo.sub\nexcept: pass",
        "try: import json\nexcept ImportError: from . import sub",
        "with contextlib.suppress(ImportError): from . import sub",
        "if typing.TYPE_CHECKING:\n    def f(): from . import sub",
        "if sys.platform == 'win32': from . import sub",
        "if sys.platform not in ['linux', 'darwin']: from . import sub",
        "x = import_module('.sub', 'other'), import_module(f'{name}.sub'), import_module(__name__ + '.sub')",
        "if sys.version_info < (3, 9) or IS_WINDOWS: from . import sub",
        "if __name__ == '__main__': from . import sub",
        "'''from . import sub'''  # import demo.sub",
        "from . import sub, (",  # the smoke stage reports what does not compile
    ],
)
def test_a_guarded_import_is_only_a_warning(code):
    result = audit_without({"demo/sub/__init__.py": ""}, INIT | {"demo/api.py": code})
    assert result.status == 0
    assert result.rules("warning") == {MISSING}


@pytest.mark.parametrize("base", ["", "src/"])
@pytest.mark.parametrize(
    ("left_out", "importer", "code"),
    [
        ("acme/util/__init__.py", "acme/core/__init__.py", "from acme.util import helper"),
        ("acme/util.py", "acme/core/__init__.py", "from .. import util"),
        ("kernels/add.py", "demo/__init__.py", "from kernels.add import add"),
        ("kernels/add.py", "demo/__init__.py", "from kernels import add"),
        ("helpers.py", "single.py", "import helpers"),
        ("demo/test_utils.py", "demo/__init__.py", "def f(): from .test_utils import x"),
        ("demo/tests/data.py", "demo/__init__.py", "from demo.tests import data"),
        ("demo/_fast.pyx", "demo/__init__.py", "from ._fast import x"),
    ],
)
def test_modules_in_other_places(base, left_out, importer, code):
    assert left_out in audit_without({left_out: ""}, {importer: code}, base).says(MISSING)
    assert audit_without({left_out: ""}, {importer: code}, base).errors == {MISSING}
    assert audit_without({}, {importer: code, left_out.replace(".pyx", ".py"): ""}, base).status == 0


def test_a_package_whose_folder_has_another_name():
    write({"src/__init__.py": "from . import sub", "src/sub.py": "", "pyproject.toml": PURE_PROJECT["pyproject.toml"]})
    assert audit(make_wheel({"demo/__init__.py": "from . import sub"})).errors == {MISSING}


@pytest.mark.parametrize("requires", ["torch", "torch-scatter", "pytest; extra == 'test'"])
@pytest.mark.parametrize("module", ["torch_scatter/ops", "torch_scatter_tools", "kernels/test"])
def test_a_dependency_with_a_similar_name_supplies_nothing(requires, module):
    shipped = {"torch_scatter/__init__.py": f"import {module.replace('/', '.')}"}
    assert audit_without({f"{module}.py": ""}, shipped, metadata=f"Requires-Dist: {requires}\n").errors == {MISSING}


def test_an_init_file_is_missed_only_if_it_has_code():
    shipped = INIT | {"demo/sub/a.py": ""}
    assert audit_without({"demo/sub/__init__.py": ""}, shipped).report["findings"] == []
    assert audit_without({"demo/sub/__init__.py": "x = 1"}, shipped).rules("warning") == {MISSING}


def test_shipped_tests_count_only_if_the_package_imports_them():
    left_out, test = {"demo/stats.py": ""}, {"demo/ab_test.py": "from . import stats"}
    assert audit_without(left_out, INIT | test | {"demo/Tests/TestA.py": "import demo.stats"}).status == 0
    assert audit_without(left_out, {"demo/__init__.py": "from .ab_test import x"} | test).errors == {MISSING}
    chain = {"demo/tests/a.py": "from . import b", "demo/tests/b.py": "from .. import stats"}
    assert audit_without(left_out, {"demo/__init__.py": "from .tests import a"} | chain).errors == {MISSING}


@pytest.mark.parametrize(
    ("left_out", "shipped", "requires"),
    [
        ("logging/__init__.py", {"demo/__init__.py": "import logging"}, "six"),
        ("docker/build.py", {"demo/__init__.py": "import docker"}, "six"),
        ("yaml/__init__.py", {"demo/__init__.py": "import yaml"}, "PyYAML"),
        ("acme/util/__init__.py", {"acme/core.py": "import acme.util"}, "acme-util"),
        ("acme/util/__init__.py", {"acme/core.py": "import acme.util"}, "acme-common"),
        ("demo/version.py", {"demo/__init__.py": "version = 1", "demo/a.py": "from demo import version"}, "six"),
        ("demo/_c.py", {"demo/__init__.py": "from . import _c", f"demo/_c{SUFFIX}": extension()}, "six"),
    ],
)
def test_a_module_that_comes_from_somewhere_else(left_out, shipped, requires):
    assert audit_without({left_out: "x = 1"}, shipped, metadata=f"Requires-Dist: {requires}\n").errors == set()


@pytest.mark.parametrize(
    ("left_out", "shipped", "is_error"),
    [
        ({"demo/stats/__init__.py": "x = 1"}, INIT | {f"demo/stats/_c{SUFFIX}": extension()}, True),
        ({"demo/stats/__init__.py": "", "demo/stats/a.py": "x = 1"}, INIT | {"demo/stats/_c.so": extension()}, True),
        ({"demo/stats/__init__.py": "x = 1"}, INIT | {"demo/stats/lib/libx.so": compile_c()}, True),
        ({"demo/__init__.py": "x = 1"}, {f"demo/_c{SUFFIX}": extension()}, True),
        ({"demo/lib/__init__.py": "'Libraries.'"}, INIT | {"demo/lib/libx.so": compile_c()}, False),
        ({"demo/_build.py": "x = 1"}, INIT | {f"demo/_c{SUFFIX}": extension()}, False),
        ({"demo/__init__.py": "__path__ = extend_path(__path__)"}, {f"demo/_c{SUFFIX}": extension()}, False),
    ],
)
def test_a_binary_without_its_package(left_out, shipped, is_error):
    assert audit_without(left_out, shipped).errors == ({MISSING} if is_error else set())
    assert audit_without({}, shipped | left_out).report["findings"] == []


@pytest.mark.parametrize(
    ("line", "header"),
    [
        ('#include "tiles.hpp"', "demo/jit/tiles.hpp"),
        ('  # include "../common/tiles.hpp"', "demo/common/tiles.hpp"),
        ("#include <demo/tiles.hpp>", "demo/include/demo/tiles.hpp"),
        ("#include <tiles.hpp>", "demo/include/tiles.hpp"),
        ('#include "tiles.hpp"', "demo/headers/tiles.hpp"),
        ("#include <cute/tiles.hpp>", "demo/third_party/cutlass/include/cute/tiles.hpp"),
        ('// as in kernels/*.cu\n#include "tiles.hpp" /* sizes */', "demo/jit/tiles.hpp"),
    ],
)
def test_a_shipped_source_needs_its_includes(line, header):
    shipped = INIT | {"demo/jit/scale.cu": f'#include <math.h>\n#include "cuda.h"\n/*\n#include "old.h"\n*/\n{line}'}
    unused = {"demo/jit/math.h": "", "demo/jit/old.h": "", "examples/cuda.h": ""}
    result = audit_without(unused | {header: ""}, shipped)
    assert [finding["where"] for finding in result.report["findings"]] == ["demo/jit/scale.cu"]
    assert "tiles.hpp" in result.says("archive-include-missing")
    assert audit_without(unused, shipped | {header: ""}).report["findings"] == []


def test_another_header_of_the_same_name_does_not_count():
    source = {"demo/add/k.cu": '#include "utils.h"'}
    result = audit_without({"demo/add/utils.h": ""}, INIT | source | {"demo/mul/utils.h": ""})
    assert "demo/add/k.cu it includes utils.h" in result.says("archive-include-missing")
    moved_by_the_build = {"demo/include/utils.h": b""}
    assert audit_without({}, INIT | source | moved_by_the_build).report["findings"] == []


def test_headers_that_the_build_copies_into_the_package():
    header = '#include "detail.h"'
    result = audit_without({"cpp/api.h": header, "cpp/detail.h": ""}, INIT | {"demo/include/api.h": header.encode()})
    assert "detail.h" in result.says("archive-include-missing")


def test_the_source_of_a_shipped_extension_needs_no_headers():
    shipped = INIT | {"demo/_c.c": '#include "c.h"', f"demo/_c{SUFFIX}": extension()}
    assert audit_without({"demo/c.h": ""}, shipped).report["findings"] == []


@given(
    st.lists(st.sampled_from(["alpha", "béta", "from_", "important"]), min_size=2, max_size=2),
    st.sampled_from([" ", "\t", " \\\n ", " \\\r\n "]),
    st.sampled_from(["", "x = 1; ", "if x: ", "# from where import (\n"]),
    st.sampled_from(
        [
            "import~{},~{}",
            "from~{}~import~{}",
            "from~.~{}~import~a,~{}",
            "from~{}~import~(a,  # (b)\n{})",
            "from~{}.{}~import*",
        ]
    ),
)
def test_the_quick_scan_sees_every_imported_name(names, space, before, form):
    source = (before + form.format(*names).replace("~", space)).encode()
    parts = {part for each in required_imports(parse(source), "top.py") for part in each.module.split("/")}
    assert set(names) <= parts
    assert {name.encode() for name in names} <= imported_words(source)
