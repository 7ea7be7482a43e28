"""Findings of the smoke stage."""

from wheel_check.run.findings import Rule

IMPORT = Rule(
    "smoke-import",
    "error",
    "A package or extension module does not import, with the wheel and its declared dependencies alone. "
    "A module other than the main package that only lacks one of the wheel's extras gets a warning.",
    "Mend the error in the traceback. Waive it for a module that is not meant to be imported by this name.",
)
LOAD = Rule(
    "smoke-load",
    "error",
    "A shipped library does not load, on its own or after its package.",
    "Mend the loader's error.",
)
UNDEFINED_SYMBOL = Rule(
    "smoke-undefined-symbol",
    "error",
    "A library needs a symbol that nothing defines.",
    "Compile and link the source that defines it, or link the library that has it.",
)
HIDDEN = Rule(
    "smoke-hidden-failure",
    "error",
    "The package tried to load one of its own libraries, failed, and went on without it.",
    "Mend the loader's error. A library that is linked to torch loads only after `import torch`.",
)
CRASH = Rule(
    "smoke-crash",
    "error",
    "An import or a load killed its process, at once or at exit.",
    "Look at static initialisers and destructors in the library that the message or the stack names.",
)
EXIT = Rule(
    "smoke-exit",
    "error",
    "An import ended its process, even if with status 0.",
    "Raise an exception instead of exiting.",
)
HANG = Rule(
    "smoke-hang",
    "error",
    "An import, a load or the script did not end within `smoke.timeout`.",
    "The stack shows where it stood. Raise `smoke.timeout` if it is only slow.",
)
EMPTY = Rule(
    "smoke-empty",
    "error",
    "The wheel installs nothing and depends on nothing.",
    "Check the backend's package discovery.",
)
ENTRY_POINT = Rule(
    "smoke-entry-point",
    "error",
    "A console script's module does not import, or has no such function.",
    "Correct the entry under [project.scripts].",
)
OPERATOR = Rule(
    "smoke-operator",
    "error",
    "An operator in `smoke.ops` is not registered, or has no kernel for the variant's device.",
    "Make sure that the package loads its library, and that the TORCH_LIBRARY_IMPL for this device was compiled.",
)
SCRIPT = Rule("smoke-script", "error", "`smoke.script` failed.", "Mend the error in the traceback.")
HOST_LIBRARY = Rule(
    "smoke-host-library",
    "error",
    "The wheel's code loaded a library that this machine happens to have. It is not on the platform's list, "
    "not the GPU driver, and not from a dependency or a host package.",
    "Graft it, or depend on the package that ships it.",
)
OPTIONAL_LIBRARY = Rule(
    "smoke-optional-library",
    "warning",
    "The wheel's code opened a library of this machine, but also imports without it. "
    "The tests may use a feature that users will not have.",
    "Graft it or depend on it, if the feature matters.",
)
GPU_INITIALISED = Rule(
    "smoke-gpu-initialised",
    "warning",
    "Importing initialises CUDA or HIP, after which forked workers, such as a DataLoader's, cannot use the GPU.",
    "Put off calls such as torch.cuda.is_available() until first use.",
)
FLUSH_TO_ZERO = Rule(
    "smoke-flush-to-zero",
    "warning",
    "Importing makes the CPU flush subnormal numbers to zero, for all code in the process.",
    "Do not link with -ffast-math or -Ofast.",
)
NEEDS_GPU = Rule(
    "smoke-needs-gpu",
    "warning",
    "The import fails when no GPU is visible, as on login nodes and in documentation builds.",
    "Put off GPU calls until first use.",
)
VERSION = Rule(
    "smoke-version",
    "warning",
    "`__version__` is not the wheel's version, local parts aside.",
    "Read it from importlib.metadata, or write $WHEEL_CHECK_VERSION into the package during the build.",
)
