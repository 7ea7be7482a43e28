"""The project of the `matrix_project` fixture. Its test checks that each cell got its own Python and torch."""

from .sources import PURE_PROJECT

PYTHONS = ("3.11", "3.12")
FRONT_ENDS = {
    "noxfile.py": "from wheel_check.nox import register\nregister()\n",
    "tasks.py": "from wheel_check.invoke import collection\nns = collection()\n",
    ".gitignore": "__pycache__\n",
}
MATRIX_PROJECT = {
    **PURE_PROJECT,
    **FRONT_ENDS,
    "tests/test_demo.py": """
        import os, sys, demo, torch
        from demo import built
        def test_cell():
            assert f"{sys.version_info[0]}.{sys.version_info[1]} {torch.__version__}" == os.environ["EXPECTED"]
            assert built.TORCH == torch.__version__
    """,
}
MATRIX_CONFIG = """
    [matrix]
    python = ["3.11", "3.12"]
    torch = ["2.12", "2.13"]
    [environment]
    constraints = ["torch=={torch}.*"]
    user-supplied = ["torch"]
    [build]
    requires = ["torch"]
    before = '''python -c "import torch; print(f'TORCH = {torch.__version__!r}')" > demo/built.py'''
    [[test.override]]
    match = "*"
    reason = "tells the test its cell"
    env = { EXPECTED = "{python} {torch}.0+{variant}" }
    [nightly]
    version = "{base}.dev1+{variant}.torch{torch}"
    [publish]
    repository-url = "%(upload)s"
    [variants.cpu]
    environment.torch-index = "%(cpu)s"
    [variants.cu130]
    inherit = "cpu"
    environment.torch-index = "%(cu130)s"
    ci.runner = "gpu"
"""
CELLS = [f"{v}-{p}-torch{t}" for v in ("cpu", "cu130") for p in PYTHONS for t in ("2.12", "2.13")]
WHEELS = [f"demo-1.0.dev1+{v}.torch{t}-py3-none-any.whl" for v in ("cpu", "cu130") for t in ("2.12", "2.13")]
