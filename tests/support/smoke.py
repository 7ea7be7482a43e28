from .binaries import SUFFIX
from .running import check
from .wheels import make_wheel

C = f"demo/_c{SUFFIX}"
ENTRY_POINTS = "demo-1.0.dist-info/entry_points.txt"


def smoke(files, config="", *flags, env=None, **options):
    """Run the smoke stage on a wheel with the package `demo` and these files."""
    return check("smoke", make_wheel({"demo/__init__.py": ""} | files, **options), *flags, config=config, env=env)


def wheres(result, severity="error"):
    """Where -> rule, for the findings of one severity."""
    return {f["where"]: f["rule"] for f in result.report["findings"] if f["severity"] == severity}
