"""Decides whether a module that was not found belongs to one of the wheel's optional dependencies."""

import re
from collections.abc import Iterable

from packaging.utils import canonicalize_name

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
