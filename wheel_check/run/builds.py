"""Reads run folders as builds: the shards and the copies of one build count as one."""

from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from wheel_check.run import merge
from wheel_check.run.folder import Folder, find_run_folders
from wheel_check.run.record import Artifact, Record, load_record


@dataclass(frozen=True)
class Build:
    """The merged record of one build's jobs, and their run folders."""

    record: Record
    folders: list[Folder]

    def path(self, file: Artifact) -> Path | None:
        """Return the path of one of the files, or None if no folder has it as it was recorded."""
        return next((folder.path / file.path for folder in self.folders if folder.is_unchanged(file)), None)

    def verified(self, file: Artifact) -> Path:
        """Return the path of one of the files, or raise an error if it is missing or has changed."""
        return self.path(file) or self.folders[0].verified(file)


def builds_in(paths: Iterable[Path]) -> dict[str, Build]:
    """Return the builds in run folders, or in folders of run folders, by the names of their cells.

    Cells may be left from different commits, so only jobs with the same files are merged. Where one cell has several
    builds, each goes by the name of its folder.
    """
    jobs: dict[tuple[str, ...], dict[Path, Record]] = {}
    for path in find_run_folders(paths):
        record = load_record(path)
        key = record.cell_name, record.config, *(file.sha256 for file in record.files)
        jobs.setdefault(key, {})[path] = record
    builds: dict[str, Build] = {}
    for (cell, *_), records in jobs.items():
        (path, record), *others = records.items()
        if others:
            record = merge.merge_build(list(records.values()), allow_missing_shards=True)
        name = cell if sum(key[0] == cell for key in jobs) == 1 else path.name
        builds[str(path) if name in builds else name] = Build(record, list(map(Folder, records)))
    return builds
