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
    "The source differs from its commit. The run is valid, but cannot be uploaded.",
    "Commit or ignore these files before a release.",
)
SDIST_LEFT_OUT = Rule(
    "build-sdist-left-out",
    "warning",
    "An sdist under the nightly's name and version would build a wheel under another, so there is none.",
    "Give the version as a plain value under [project] and keep the name, or publish sdists with --channel stable.",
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
NOT_REPRODUCIBLE = Rule(
    "reproduce-differs",
    "error",
    "Two builds of the same source gave different bytes.",
    "Take times from $SOURCE_DATE_EPOCH, sort file lists, and keep random values and the core count out of the output.",
    waivable=False,
)
