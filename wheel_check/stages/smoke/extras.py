"""Decides whether a module or a library that was not found belongs to one of the wheel's optional dependencies."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from packaging.utils import canonicalize_name

from wheel_check.formats.libraries import family_of, stem
from wheel_check.formats.metadata import Metadata
from wheel_check.formats.wheel import installed_path
from wheel_check.host.pythons import Python
from wheel_check.host.requirements import dependencies, name_of
from wheel_check.stages.smoke.execution import Probed
from wheel_check.stages.smoke.library_finder import LibraryFinder
from wheel_check.stages.smoke.plan import Plan

# A project that is not installed cannot be asked for its modules. These names cannot be guessed from the project's.
_PROJECT_OF = {
    "absl": "absl-py",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cffi-backend": "cffi",
    "cv2": "opencv",
    "dateutil": "python-dateutil",
    "dns": "dnspython",
    "dotenv": "python-dotenv",
    "fitz": "pymupdf",
    "git": "gitpython",
    "google": "protobuf",
    "grpc": "grpcio",
    "jwt": "pyjwt",
    "mpl-toolkits": "matplotlib",
    "opengl": "pyopengl",
    "openssl": "pyopenssl",
    "pil": "pillow",
    "pkg-resources": "setuptools",
    "pynvml": "nvidia-ml-py",
    "pywt": "pywavelets",
    "serial": "pyserial",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
    "yaml": "pyyaml",
    "zmq": "pyzmq",
}
# What follows the name in another build of the same project, as in cupy-cuda12x or opencv-python-headless
_BUILD = r"(-(cu(da)?\d+x?|rocm[-\d]*|cpu|gpu|binary|bin|contrib|headless|nightly|python))*"
_NAMESPACES = ("azure", "backports", "cuda", "google", "jaraco", "nvidia", "opentelemetry", "ruamel", "zope")


class NeedsExtras(NamedTuple):
    """Binaries and modules that cannot be judged without some of the wheel's optional dependencies."""

    members: list[str]
    projects: list[str]


def binaries_that_need_extras(plan: Plan, first: Probed, finder: LibraryFinder, faulty: set[str]) -> NeedsExtras | None:
    """Return the binaries that did not load and that the main package does without, if an extra may be the cause.

    A module counts too if it lacks a package whose name is only similar to an extra's. Installing that one will tell.
    """
    optional = optional_projects(plan.wheel.metadata)
    if not optional:
        return None
    required = first.loaded_by_imports()
    lacked: dict[str, str] = {}  # module -> the module that it did not find
    for step, report in first:
        lacked |= {module: outcome.missing_module for module, outcome in report.modules.items()}
        if step.may_need_extra:
            lacked[step.target] = report.missing_module
        elif report.error and step.kind != "load":
            required.update(map(first.member_at, report.failures))
    members, names = [], set()
    for member in sorted(plan.binaries.keys() - required):
        path = plan.path_of(member)
        missing = [name for name, library in finder.needs_of(path).items() if not library]
        if member not in faulty and None not in finder.loaded_with(path):
            continue
        members.append(member)
        for module, name in lacked.items():
            is_above = installed_path(member).startswith(module.replace(".", "/") + "/")
            if name and (is_above or plan.sources.names_library(member, [module])):
                names.add(name)
        if missing:
            names.update(family_of(name) or stem(name).removeprefix("lib") for name in missing)
            names.update(re.findall(r"\.\./(\w+)", ":".join(plan.binaries[member].search_path)))
    projects = {project for name in names for project in _candidates(name, optional)}
    for step, report in first:
        if step.may_need_extra and step.label in faulty and (more := _candidates(report.missing_module, optional)):
            members.append(step.label)
            projects |= more
    return NeedsExtras(members, sorted(projects)) if projects else None


def optional_projects(metadata: Metadata) -> set[str]:
    """Return the projects of the extras for users, also those that are required on some other system."""
    in_extras = {canonicalize_name(each.name) for each in metadata.requirements if "extra" in str(each.marker)}
    return metadata.optional | (in_extras & conditional_projects(metadata))


def conditional_projects(metadata: Metadata) -> set[str]:
    """Return the projects that are required only on some systems or Pythons."""
    markers = [(canonicalize_name(each.name), each.marker) for each in metadata.requirements]
    return {name for name, marker in markers if marker and "extra" not in str(marker)}


def requirements_for(projects: Iterable[str], metadata: Metadata, python: Python) -> list[str]:
    """Return a requirement for each of these optional projects. If extras differ about one, the first counts."""
    markers = " ".join(str(requirement.marker) for requirement in metadata.requirements)
    extras = ",".join(dict.fromkeys(re.findall(r'extra == "([\w.-]+)"', markers)))
    lines = dependencies(metadata, python, [f"{metadata.name}[{extras}]"], [metadata.name])
    return [next((line for line in lines if name_of(line) == project), project) for project in sorted(projects)]


def project_for(module: str, projects: Iterable[str]) -> str:
    """Return the one of these projects that is known to provide the module, or "" if none is."""
    package = _package_of(module)
    names = "|".join(map(re.escape, (package, _PROJECT_OF.get(package, package))))
    pattern = f"({names})" + ("(-.+)?" if package in _NAMESPACES else _BUILD)
    return next((project for project in sorted(projects) if package and re.fullmatch(pattern, project)), "")


def _candidates(module: str, projects: set[str]) -> set[str]:
    """Return the project that provides the module, or else those with a similar name, which may provide or need it."""
    if known := project_for(module, projects):
        return {known}
    package = _package_of(module)
    pattern = rf"(^|-)(py)?{re.escape(package)}(py|python)?\d*(-|$)"
    return {project for project in projects if package and re.search(pattern, project)}


def _package_of(module: str) -> str:
    return canonicalize_name(module.partition(".")[0].strip("_"))
