"""Reports what an import that works does to the rest of the process."""

from collections.abc import Iterator
from pathlib import Path

from packaging.utils import canonicalize_version

from wheel_check.formats.libraries import stem
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.smoke import rules
from wheel_check.stages.smoke.execution import Probed, SideEffect
from wheel_check.stages.smoke.failures import without_site_paths
from wheel_check.stages.smoke.plan import Plan

_SIDE_EFFECTS: dict[SideEffect, tuple[Rule, str]] = {
    "gpu": (rules.GPU_INITIALISED, "importing it initialises the GPU runtime"),
    "flush-to-zero": (rules.FLUSH_TO_ZERO, "loading it switches on flush-to-zero for the whole process"),
    "gil": (rules.GIL_ENABLED, "importing it turns the GIL back on, for the whole process"),
}
_OPENMP_VENDORS = {"libgomp": "GNU", "libiomp5": "Intel", "libomp": "LLVM", "libnvomp": "NVIDIA"}


def check_side_effects(plan: Plan, probed: Probed) -> list[Finding]:
    """Return the warnings about the imports and loads that passed."""
    findings = []
    for step, report in probed:
        if step.kind not in ("import", "batch", "load") or not report.passed or step.target == "torch":
            continue
        for kind, module in report.side_effects.items():
            rule, message = _SIDE_EFFECTS[kind]
            findings.append(rule.at(probed.member_at(module) or module, message))
        version = plan.wheel.metadata.version
        if not step.is_inner and report.version and _public(report.version) != _public(version):
            message = f"{step.label}.__version__ is {report.version}; the wheel's is {version}"
            findings.append(rules.VERSION.at(step.label, message))
    findings += _mixed_openmp(plan, probed)
    return list({(finding.rule, finding.where): finding for finding in findings}.values())


def _mixed_openmp(plan: Plan, probed: Probed) -> Iterator[Finding]:
    """Yield a warning if one program can get two vendors' runtimes.

    A program can import all modules, and load the libraries that the code names. Other libraries may be
    alternatives, so each is added on its own.
    """
    imported: dict[str, str] = {}
    alternatives = []
    for step, libraries in probed.processes():
        runtimes = _openmp_runtimes(list(libraries))
        if not runtimes or step.target == "torch" or stem(step.member) in _OPENMP_VENDORS:
            continue
        if step.kind != "load" or plan.sources.names_library(step.member):
            imported |= runtimes
        else:
            alternatives.append(runtimes)
    for added in [{}, *alternatives]:
        if len(runtimes := imported | added) > 1:
            listed = " and ".join(f"{vendor}'s {without_site_paths(path)}" for vendor, path in sorted(runtimes.items()))
            yield rules.MIXED_OPENMP.at(plan.wheel.metadata.name, f"it loads {listed}")
            return


def _openmp_runtimes(libraries: list[str]) -> dict[str, str]:
    """Return vendor -> path. Links are followed, because one vendor's runtime can be installed under another's name."""
    paths = [str(Path(path).resolve()) for path in libraries if stem(path) in _OPENMP_VENDORS]
    return {_OPENMP_VENDORS[stem(path)]: path for path in paths if stem(path) in _OPENMP_VENDORS}


def _public(version: str) -> str:
    return canonicalize_version(version.partition("+")[0].partition(" ")[0])
