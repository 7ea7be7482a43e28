"""Checks the binaries whose libraries or symbols may come from an extra, in an environment that has the extra."""

from contextlib import ExitStack
from dataclasses import dataclass, replace

from wheel_check.formats.wheel import Wheel
from wheel_check.host.environments import Environments, Request
from wheel_check.host.venv import Environment
from wheel_check.run.findings import Finding, Rule
from wheel_check.stages.smoke.extras import NeedsExtras, requirements_for
from wheel_check.stages.smoke.imports import ImportSettings, check_imports
from wheel_check.util.errors import Error
from wheel_check.util.text import join_truncated

EXTRA_UNCHECKED = Rule(
    "smoke-extra-unchecked",
    "warning",
    "A binary needs symbols that a package from one of the wheel's extras may supply, and that package could not be "
    "installed to check them.",
    "Correct the extra's requirement, or run this where the index can be reached.",
)
WITH_EXTRAS = "smoke-extras"  # the name of this environment in the record


@dataclass(frozen=True)
class ExtrasResult:
    """The errors in the other environment and its pins, or a warning and no pins if it could not be made."""

    findings: list[Finding]
    pins: list[str]


def check_with_extras(
    wheel: Wheel,
    environments: Environments,
    main: Environment,
    request: Request,
    settings: ImportSettings,
    needs: NeedsExtras,
) -> ExtrasResult:
    """Check the wheel again with the packages that its binaries lacked. `request` is that of `main`."""
    members, projects = needs
    more = requirements_for(projects, wheel.metadata, main.python)
    request = replace(request, purpose=WITH_EXTRAS, requirements=[*request.requirements, *more])
    with ExitStack() as stack:
        try:
            environment = environments.install_wheel(stack.enter_context(environments.open(request)), wheel)
        except Error as error:
            message = f"{join_truncated(members, 3)} could not be checked with {join_truncated(projects)}"
            return ExtrasResult([EXTRA_UNCHECKED.at(members[0], message, detail=str(error))], [])
        environment = replace(environment, loader_variables=main.loader_variables)
        again = check_imports(wheel, environment, replace(settings, script=None))
    return ExtrasResult([finding for finding in again.findings if finding.severity == "error"], environment.pins)
