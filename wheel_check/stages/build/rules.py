"""The rules of the build stage, and of `reproduce`."""

from wheel_check.run.findings import Rule

FAILED = Rule(
    "build-failed",
    "error",
    "The build backend, `build.before` or `build.command` failed.",
    "Fix the first error; the log has the whole output.",
    waivable=False,
)
NO_WHEEL = Rule(
    "build-no-wheel",
    "error",
    "The build succeeded but wrote no wheel.",
    "`build.command` must write its wheels into $WHEEL_CHECK_OUT.",
    waivable=False,
)
FELL_BACK = Rule(
    "build-fell-back",
    "error",
    "The compiler failed on one of the project's files, and the build continued without it.",
    "Fix the compiler's error, or waive this if the wheel is meant to do without it.",
)
DIRTY = Rule(
    "build-dirty",
    "warning",
    "The source differs from its commit, or a link in it leaves the repository. The run cannot be uploaded.",
    "Commit or ignore these files before a release. If one is a link out of the repository, replace it with the files.",
)
OTHER_FOLDER = Rule(
    "build-other-folder",
    "warning",
    "Another user's killed run left the usual build folder. Binaries from another folder can have other bytes.",
    "That user's next build removes the folder. Or remove it as root, or set `build.root`.",
)
NATIVE = Rule(
    "build-native-code",
    "error",
    "Shipped code was compiled for the build machine's own processor or GPU: with -march=native, -mcpu=native, -xHost, "
    "nvcc's -arch=native or rustc's target-cpu=native. On another machine it can stop with an illegal instruction.",
    "Remove the option, or name the oldest hardware that you support, as in -march=x86-64-v2 or -arch=sm_80.",
)
UNOPTIMISED = Rule(
    "build-unoptimised",
    "warning",
    "Shipped code was compiled without optimisation, and is probably several times slower than it could be.",
    "Add -O2, or choose the release build type. In recent setuptools, CFLAGS replaces Python's own -O option.",
)
EMPTY_SUBMODULE = Rule(
    "build-empty-submodule",
    "error",
    "A git submodule inside a shipped package is not initialised, so the wheel lacks its files. It is a warning if the "
    "submodule is elsewhere, and the build seems to use it.",
    "Run `git submodule update --init --recursive`, or set `submodules: recursive` for actions/checkout.",
)
LFS_POINTER = Rule(
    "build-lfs-pointer",
    "error",
    "A Git LFS pointer was compiled into a binary instead of the data. A pointer in the sdist is a warning.",
    "Run `git lfs pull`, or set `lfs: true` for actions/checkout.",
)
SDIST_LEFT_OUT = Rule(
    "build-sdist-left-out",
    "warning",
    "The run has no sdist: no wheel was built from it, `build.command` wrote none, or it would not build under the "
    "nightly's name and version.",
    "Give the version as a plain value under [project] and keep the name, or publish sdists with --channel stable.",
)
SDIST_BROKEN = Rule(
    "build-sdist-broken",
    "error",
    "The sdist that `build.command` wrote does not build a wheel with the same name, version and modules.",
    "Add the missing files to the sdist, for example in MANIFEST.in, or turn `build.sdist` off.",
)
NO_COMPILER_CACHE = Rule(
    "build-no-compiler-cache",
    "note",
    "Every build compiles everything again, since neither ccache nor sccache is installed.",
    "Install ccache; it is used with no further set-up.",
)
REPLAY_DIFFERS = Rule(
    "build-replay-differs",
    "warning",
    "A replay has the recorded Python packages, but another commit, compiler or tool.",
    "Check out the recorded commit, or use the same image, if the failure does not repeat.",
)
EMBEDDED_DATE = Rule(
    "reproduce-date",
    "error",
    "The wheel holds the day of its build, which is not in the source or the version, so a build on another day would "
    "differ. It is a warning if the commit is so recent that the date may be its own.",
    "Take the date from $SOURCE_DATE_EPOCH.",
)
NOT_REPRODUCIBLE = Rule(
    "reproduce-differs",
    "error",
    "Two builds of the same source gave different bytes.",
    "Take times from $SOURCE_DATE_EPOCH, sort file lists, and keep random values and the core count out of the output.",
    waivable=False,
)
