"""Puts the first configuration together: cibuildwheel's settings, then what torch and compiled code call for."""

import os
import re
from pathlib import Path
from typing import Any

from wheel_check.cli.first_config.cibuildwheel import Cibuildwheel, Values, identifier, selects
from wheel_check.cli.first_config.cuda import add_cuda_variants
from wheel_check.cli.first_config.draft import Draft, Key
from wheel_check.cli.first_config.translation import IMAGE_OPTION, Translation, image_name
from wheel_check.config import checking
from wheel_check.config.declarations import Declarations, read_declarations
from wheel_check.config.placeholders import Placeholders
from wheel_check.config.project import Project
from wheel_check.host import host_packages
from wheel_check.host.pythons import find_python
from wheel_check.host.requirements import name_of

_USUAL_IMAGE = "manylinux_2_28"  # cibuildwheel's default, and what torch itself needs
_COMPILED = {".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".pyx", ".rs", ".f90"}
_BUILD_SCRIPTS = ("setup.py", "CMakeLists.txt")
# What projects that build with --no-build-isolation leave out of [build-system], by the name that is imported.
_BUILD_PACKAGES = {"torch": "torch", "numpy": "numpy", "pybind11": "pybind11", "Cython": "cython"}
_IMPORTS_TORCH = re.compile(r"(?m)^(?:import|from)\s+torch\b")


def propose(project: Project, top: Path) -> Draft:
    """Return a configuration that suits the project. `top` is the top of its repository."""
    draft, declared = Draft(), read_declarations(project)
    comment = "{run_time} keeps each night's version apart, and .dev keeps it from users who did not ask for it."
    draft.set("nightly.version", "{base}.dev{run_time}", comment)
    try:
        if theirs := Cibuildwheel.find(project):
            _carry_over(theirs, draft, project, declared)
    except ValueError as error:
        draft.not_carried.append(f"all of it, because {error}")
    draft.not_carried += _variables_in_workflows(top)
    suffixes = _source_suffixes(project.path)
    scripts = {name: text for name in _BUILD_SCRIPTS if (text := _text(project.path / name))}
    _add_build_requirements(draft, project, scripts)
    if _add_torch(draft, project, declared, scripts) and ".cu" in suffixes:
        add_cuda_variants(draft, scripts, from_cibuildwheel=("matrix", "python") in draft.settings)
    if suffixes & _COMPILED and not any(key[-2:] == ("build", "image") for key in draft.settings):
        comment = "Build and repair in this image, with podman or Docker, so that the wheel runs on older systems:"
        draft.suggest("build.image", image_name(_USUAL_IMAGE), comment)
    draft.suggest("publish.repository", "testpypi", "`wheel-check release` needs a destination:")
    return draft


def _carry_over(theirs: Cibuildwheel, draft: Draft, project: Project, declared: Declarations) -> None:
    """Add cibuildwheel's settings. Pythons for which its overrides give other settings become variants."""
    pythons = theirs.pythons(declared.pythons)
    if not pythons:
        raise ValueError(f"it selects no build such as {identifier('3.12')}, for any CPython from 3.9")
    values = {python: theirs.values(python) for python in pythons}
    has_image = any(IMAGE_OPTION in own for own in values.values())
    groups: list[tuple[dict[Key, Any], list[str]]] = []
    for python, own in values.items():
        default: Values = {IMAGE_OPTION: [_USUAL_IMAGE]} if has_image else {}
        translated = Translation(project, declared.name).translate(default | own)
        settings = _valid_settings(translated)
        draft.not_carried += [line for line in translated.not_carried if line not in draft.not_carried]
        if all(settings != other for other, _ in groups):
            groups.append((settings, []))
        next(members for other, members in groups if other == settings).append(python)
    draft.set("matrix.python", pythons)
    groups.sort(key=lambda group: -len(group[1]))
    common = {key: value for key, value in groups[0][0].items() if all(own.get(key) == value for own, _ in groups)}
    draft.settings |= common
    if len(groups) > 1:
        for number, (settings, members) in enumerate(groups):
            variant = ("variants", f"cp{members[0].replace('.', '')}" if number else "default")
            draft.settings[*variant, "matrix", "python"] = members
            draft.settings |= {variant + key: value for key, value in settings.items() if key not in common}
    draft.notes.append("The Pythons and the build and test settings are taken from cibuildwheel's.")
    if not has_image:
        draft.not_carried.append(f"its default image, {_USUAL_IMAGE}: set `build.image`, or wheels need a newer system")
    draft.not_carried += _other_builds(theirs, pythons, values[pythons[0]].get("test-skip", [""])[0])


def _valid_settings(translated: Draft) -> dict[Key, Any]:
    """Return the settings that the schema accepts, and note the others."""
    valid = {}
    for key, value in translated.settings.items():
        table = value
        for part in reversed(key):
            table = {part: table}
        try:
            checking.convert(Placeholders({}, {"variant": "", "python": "", "channel": ""}, ["python"]).fill(table)[0])
            valid[key] = value
        except ValueError as error:
            translated.not_carried.append(f"the value for {'.'.join(key)}, because {error}")
    return valid


def _other_builds(theirs: Cibuildwheel, pythons: list[str], test_skip: Any) -> list[str]:
    others = [*theirs.other_platforms, *(name for name in theirs.enabled if not name.startswith("cpython"))]
    if any(theirs.builds(identifier(python, "musllinux")) for python in pythons):
        others.insert(0, "musllinux")
    lines = [f"the builds for {', '.join(others)}: the matrix has CPython on manylinux"] if others else []
    if untested := [python for python in pythons if selects(test_skip, identifier(python))]:
        lines.append(f"test-skip: every wheel is tested. Take {', '.join(untested)} out of the matrix if it cannot be")
    return lines


def _variables_in_workflows(top: Path) -> list[str]:
    """Name the CIBW_ variables. Which jobs they apply to, and with which values, is known only when those run."""
    lines = []
    for path in sorted(top.glob(".github/workflows/*.y*ml")):
        if names := dict.fromkeys(re.findall(r"(?m)^[^#\n]*?\b(CIBW_\w+)", _text(path))):
            lines.append(f"{', '.join(names)} in {path.name}: variables of CI jobs are not read")
    return lines


def _script_that_uses(module: str, scripts: dict[str, str]) -> str:
    """Return the name of a build script that imports the module, or has CMake find torch, or else ""."""
    pattern = rf"(?m)^\s*(?:import|from)\s+{module}\b"
    if module == "torch":
        pattern += r"|^\s*(?i:find_package)\s*\(\s*Torch\b"
    return next((name for name, text in scripts.items() if re.search(pattern, text)), "")


def _add_build_requirements(draft: Draft, project: Project, scripts: dict[str, str]) -> None:
    """Add to `build.requires` what the build scripts import and [build-system] lacks."""
    declared = project.setting("build-system", "requires")
    needed = {package: _script_that_uses(module, scripts) for module, package in _BUILD_PACKAGES.items()}
    if declared is not None and "setup.py" in scripts and not project.setting("build-system", "backend-path"):
        is_setuptools = str(project.setting("build-system", "build-backend") or "setuptools").startswith("setuptools")
        needed["setuptools"] = "setup.py" if is_setuptools else ""
    for package, script in needed.items():
        if not script or _has(declared, package):
            continue
        for key in [key for key in draft.settings if key[-2:] == ("build", "requires")] + [("build", "requires")]:
            if not _has(draft.settings.setdefault(key, []), package):
                draft.settings[key] = [*draft.settings[key], package]
        draft.notes.append(f"{script} needs {package}, which [build-system] lacks, so `build.requires` has it.")


def _add_torch(draft: Draft, project: Project, declared: Declarations, scripts: dict[str, str]) -> bool:
    """Add the settings for a project that uses torch, declared or not. Return whether it does."""
    for_build = _has(project.setting("build-system", "requires"), "torch") or _script_that_uses("torch", scripts)
    packages = (path for pattern in ("[!.]*", "src/*") for path in project.path.glob(f"{pattern}/__init__.py"))
    is_imported = any(_IMPORTS_TORCH.search(_text(path)) for path in packages if "test" not in path.parent.name)
    if not (for_build or is_imported or _has(declared.dependencies, "torch")):
        return False
    torch = host_packages.installed(find_python(None), "torch")
    pin = f"torch=={torch.version.partition('+')[0] if torch else '2.13.0'}"
    comment = 'Pin one torch for build and tests, or use a GPU image\'s own with host-packages = ["torch"].'
    draft.suggest("environment.constraints", [pin], comment)
    if declared.dependencies is None:
        draft.suggest("environment.user-supplied", ["torch"], "If the wheel leaves torch out of its requirements:")
    elif not _has(declared.dependencies, "torch"):
        advice = "Add it to the dependencies and remove `user-supplied`, unless users are meant to bring their own."
        draft.set("environment.user-supplied", ["torch"], f"The wheel does not require torch. {advice}")
        draft.notes.append(f"The project uses torch and does not declare it. {advice}")
    return True


def _has(requirements: Any, package: str) -> bool:
    return isinstance(requirements, list) and any(name_of(str(line).strip()) == package for line in requirements)


def _source_suffixes(project: Path) -> set[str]:
    suffixes: set[str] = set()
    for _, folders, files in os.walk(project):
        folders[:] = [name for name in folders if name[0] != "." and name not in ("build", "site-packages")]
        suffixes.update(Path(name).suffix for name in files)
    return suffixes


def _text(path: Path) -> str:
    return path.read_text("utf-8-sig", "replace") if path.is_file() else ""
