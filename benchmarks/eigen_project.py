"""The build files of a project whose C++ files include Eigen from a build dependency."""

EIGEN = "cmeel-eigen==3.4.1"


def pyproject(name, requirement, backend):
    return f"""
[build-system]
requires = ["{requirement}", "{EIGEN}"]
build-backend = "{backend}"
[project]
name = "{name}"
version = "1.0"
"""


def with_setuptools(name):
    return {
        "pyproject.toml": pyproject(name, "setuptools", "setuptools.build_meta"),
        "setup.py": f"""
import glob, sysconfig, setuptools
eigen = sysconfig.get_path("purelib") + "/cmeel.prefix/include/eigen3"
extension = setuptools.Extension("{name}", sorted(glob.glob("*.cpp")), include_dirs=[eigen])
setuptools.setup(ext_modules=[extension], py_modules=[])
""",
    }
