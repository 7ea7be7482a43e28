"""The tasks for working on wheel-check itself."""

import json
import shlex
import sys
from pathlib import Path

from invoke.context import Context
from invoke.tasks import task

ROOT = Path(__file__).parent.parent


def generated_docs() -> dict[Path, str]:
    """Return the text of each page that is made from the code."""
    from wheel_check.cli.explain import rules_page
    from wheel_check.config.checking import json_schema

    return {
        ROOT / "docs/rules.md": rules_page(),
        ROOT / "docs/wheel-check.schema.json": json.dumps(json_schema(), indent=1) + "\n",
    }


@task
def docs(_: Context) -> None:
    """Write the pages that are made from the code."""
    for path, text in generated_docs().items():
        path.write_text(text, encoding="utf-8")


@task
def lint(context: Context) -> None:
    """Run ruff on all code, and strict mypy and import-linter on the source."""
    programs = shlex.quote(str(Path(sys.executable).parent))
    with context.cd(ROOT):
        for command in ("ruff check .", "ruff format --check .", "mypy", "lint-imports --no-cache"):
            context.run(f"{programs}/{command}", echo=True, in_stream=False)
