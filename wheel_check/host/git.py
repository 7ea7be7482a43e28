"""Runs git, and gives a copy of the source the history of the original."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from wheel_check.util.errors import RunnerError
from wheel_check.util.process import clean_env

_SHA1_LENGTH = 40


def git(folder: Path, *arguments: str, stdin: str = "", may_fail: bool = False) -> str:
    """Run git in a folder and return its output."""
    if not shutil.which("git"):
        raise RunnerError("the project is in a git repository, but git is not installed", "Install git.")
    result = subprocess.run(
        ["git", "--no-optional-locks", "-C", folder, *arguments],
        input=os.fsencode(stdin),
        capture_output=True,
        env=clean_env() | {"GIT_DEFAULT_REF_FORMAT": "files"},  # `share_history` writes them
        check=False,
    )
    if result.returncode and not may_fail:
        raise RunnerError(f"git {arguments[0]} failed in {folder}:\n{result.stderr.decode(errors='replace')}")
    return os.fsdecode(result.stdout)


def share_history(original: Path, target: Path) -> None:
    """Make `target` a repository with the commits, branches and tags of `original`, which version tools need.

    It reads the original's objects where they are. `git clone --shared` does that too, but it fails on a shallow clone
    without blobs, and on a checkout that only `safe.directory` makes usable.
    """
    answers = git(original, "rev-parse", "HEAD", "--symbolic-full-name", "HEAD", "--git-common-dir")
    commit, branch, folder = answers.removesuffix("\n").split("\n", 2)
    source, copy = original / folder, target / ".git"
    options = [] if len(commit) == _SHA1_LENGTH else ["--object-format=sha256"]
    target.mkdir(parents=True, exist_ok=True)
    git(target, "init", "--quiet", "--template=", *options)
    (copy / "objects/info/alternates").write_bytes(os.fsencode(f"{source / 'objects'}\n"))
    if (source / "shallow").exists():
        shutil.copyfile(source / "shallow", copy / "shallow")
    refs = git(original, "for-each-ref", "--format=%(objectname) %(refname)", "refs/heads", "refs/remotes", "refs/tags")
    (copy / "packed-refs").write_bytes(os.fsencode(refs))
    (copy / "HEAD").write_bytes(os.fsencode(f"{commit}\n" if branch == "HEAD" else f"ref: {branch}\n"))
    if url := git(original, "remote", "get-url", "origin", may_fail=True).strip():
        without_password = re.sub(r"://[^/]*@", "://", url)
        git(target, "remote", "add", "--", "origin", without_password)
