"""Decides whether a module that was not found belongs to one of the wheel's optional dependencies."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

from wheel_check.formats.metadata import Metadata

# A project that is not installed cannot be asked for its modules. These names cannot be guessed from the project's.
_PROJECT_OF = {
    "absl": "absl-py",
    "attr": "attrs",
    "bs4": "beautifulsoup4",
    "cffi-backend": "cffi",
    "cv2": "opencv",
    "fitz": "pymupdf",
    "google": "protobuf",
    "grpc": "grpcio",
    "mpl-toolkits": "matplotlib",
    "pil": "pillow",
    "pkg-resources": "setuptools",
    "pywt": "pywavelets",
    "skimage": "scikit-image",
    "sklearn": "scikit-learn",
}


def optional_projects(metadata: Metadata) -> set[str]:
    """Return the projects of the extras for users, also those that are required on some other system."""
    in_extras = {canonicalize_name(each.name) for each in metadata.requirements if "extra" in str(each.marker)}
    return metadata.optional | (in_extras & conditional_projects(metadata))


def conditional_projects(metadata: Metadata) -> set[str]:
    """Return the projects that are required only on some systems or Pythons."""
    markers = [(canonicalize_name(each.name), each.marker) for each in metadata.requirements]
    return {name for name, marker in markers if marker and "extra" not in str(marker)}


def project_for(module: str, projects: Iterable[str]) -> str:
    """Return the one of these projects that provides the module, judging by their names, or "" if none does."""
    package = str(canonicalize_name(module.partition(".")[0].strip("_")))
    if not package:
        return ""
    for project in sorted(projects):
        for name in (package, _PROJECT_OF.get(package, package)):
            # For example yaml and pyyaml, cupy and cupy-cuda12x, dateutil and python-dateutil, git and gitpython.
            if re.search(rf"(^|-)(py)?{re.escape(name)}(py|python)?\d*(-|$)", project):
                return project
    return ""
