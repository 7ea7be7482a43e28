"""Findings of the smoke stage."""

from wheel_check.run.findings import Rule

IMPORT = Rule(
    "smoke-import",
    "error",
    "A top-level package, an extension module or a module in `smoke.imports` does not import, with only the wheel "
    "and its declared dependencies. "
    "A module other than the main package that only lacks one of the wheel's extras gets a note.",
    "Fix the error in the traceback. Waive it for a module that is not meant to be imported by this name.",
)
LOAD = Rule(
    "smoke-load",
    "error",
    "A shipped library does not load, on its own or after its package.",
    "Fix the loader's error.",
)
UNDEFINED_SYMBOL = Rule(
    "smoke-undefined-symbol",
    "error",
    "A binary needs a symbol that is not in the libraries that it names, the C library, Python's C API, "
    "or a library that the package loads globally.",
    "Compile and link the source that defines it, or link the library that has it. "
    "Waive it for a plugin that gets the symbol from another program.",
)
HIDDEN = Rule(
    "smoke-hidden-failure",
    "error",
    "The package tried to load one of its own libraries, failed, and went on without it.",
    "Fix the loader's error. A library that is linked to torch loads only after `import torch`.",
)
CRASH = Rule(
    "smoke-crash",
    "error",
    "An import or a load killed its process, at once or at exit, even if a second try passed. It is a warning "
    "if it happens only in a forked process, only when a library is loaded without its package, or by an illegal "
    "instruction in a binary that is named for newer processors and that the package's import leaves unused.",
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
    "The stack shows where it was waiting. Raise `smoke.timeout` if it is only slow.",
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
    "An entry point's module does not import or has no such object, or a console script cannot be called without "
    "arguments. A plugin for another program may lack packages that the program brings.",
    "Correct the entry under [project.scripts] or [project.entry-points].",
)
OPERATOR = Rule(
    "smoke-operator",
    "error",
    "An operator in `smoke.ops` is not registered, or has no kernel for the variant's device.",
    "Make sure that the package loads its library, and that the TORCH_LIBRARY_IMPL for this device was compiled.",
)
SCRIPT = Rule("smoke-script", "error", "`smoke.script` failed.", "Fix the error in the traceback.")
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
    "Delay calls such as torch.cuda.is_available() until first use.",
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
    "Delay GPU calls until first use.",
)
VERSION = Rule(
    "smoke-version",
    "warning",
    "`__version__` is not the wheel's version, apart from the local part.",
    "Read it from importlib.metadata, or write $WHEEL_CHECK_VERSION into the package during the build.",
)
OTHER_MODULES = Rule(
    "smoke-other-modules",
    "warning",
    "Python modules that the main import does not reach fail to import. Modules for other systems, and those that "
    "lack only one of the wheel's extras, are not counted.",
    "Declare the missing packages, as an extra if they are optional, or leave the modules out of the wheel. "
    "List those that are not meant to be imported in `smoke.skip-imports`.",
)
SCRIPT_IMPORT = Rule(
    "smoke-script-import",
    "error",
    "A Python script that the wheel installs has a syntax error, or an import that fails.",
    "Correct the import, or declare the package that it needs.",
)
PTH = Rule(
    "smoke-pth",
    "error",
    "A .pth file of the wheel fails, so every Python in the user's environment prints an error or does not start. "
    "Or it names a folder of the build machine.",
    "Ship or depend on the module that it imports, or leave the file out.",
)
LOAD_ORDER = Rule(
    "smoke-load-order",
    "note",
    "A binary loads only after the libraries that it needs, which the package's code seems to load first.",
    "To check that the package uses the right order, call its loading function in `smoke.script`.",
)
PLUGIN = Rule(
    "smoke-plugin",
    "note",
    "A library is a plugin for a hardware simulator or for Node.js. It gets some symbols from that program, so "
    "it was not loaded. Its other symbols were checked.",
    "To check it, start that program in `smoke.script` or in the tests.",
)
GIL_ENABLED = Rule(
    "smoke-gil-enabled",
    "warning",
    "On a free-threaded Python, importing an extension module turns the GIL back on.",
    "Make the module thread-safe, and declare that with Py_mod_gil or PyUnstable_Module_SetGIL.",
)
MIXED_OPENMP = Rule(
    "smoke-mixed-openmp",
    "warning",
    "The wheel and its dependencies load the OpenMP runtimes of two vendors. In one process they start too many "
    "threads, and can hang or abort.",
    "Build with the OpenMP runtime that the dependencies use.",
)
