"""Facts about the machine and the checkout that go into a run's record."""

from msgspec import Struct

from wheel_check.util.text import join_truncated

NO_COMMIT_TIME = 946684800  # 2000-01-01, used for sources outside git
RUNS_FOLDER = ".wheel-check"  # holds the run folders, in the project


class Source(Struct):
    """The commit that was built, its time, and the files that differed from it."""

    commit: str = ""
    time: int = 0
    dirty: list[str] = []

    @property
    def obstacle_to_upload(self) -> str:
        """Why a wheel from this source cannot be uploaded, or ""."""
        if not self.commit:
            return "it is not built from a git commit"
        return f"it is built with uncommitted changes in {join_truncated(self.dirty)}" if self.dirty else ""


class Image(Struct, frozen=True):
    """A container image. `id` identifies it on one machine, and `digest` in its registry, if it has one."""

    name: str  # as configured
    id: str
    digest: str = ""

    def __str__(self) -> str:
        return f"{self.name.partition('@')[0]}@{self.digest or self.id}"


class Gpu(Struct):
    """One visible GPU. `shared` says why others may be using it too."""

    model: str
    architecture: str
    driver: str
    free_memory: int
    total_memory: int
    shared: list[str] = []
    uuid: str = ""
