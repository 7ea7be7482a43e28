"""Decides which steps can start from a process that imported torch before the wheel was installed."""

from wheel_check.formats.python_source import starts_with_torch
from wheel_check.formats.wheel import Wheel, installed_path
from wheel_check.stages.smoke.plan import Plan
from wheel_check.stages.smoke.steps import Step, StepTree


def top_level_names(wheel: Wheel) -> set[str]:
    """Return the names of the files and folders that the wheel adds to site-packages."""
    return {installed_path(name).partition("/")[0] for name in wheel.names}


def steps_that_start_with_torch(plan: Plan, tree: StepTree) -> list[int]:
    """Return the children of the start whose first act is to import torch, unless the wheel takes part in that."""
    wheel, sources, names = plan.wheel, plan.sources, top_level_names(plan.wheel)
    has_torch_plugin = any(entry.group.startswith("torch") for entry in sources.entry_points)
    has_files_elsewhere = any(".data/data/" in name for name in wheel.names)
    if has_torch_plugin or has_files_elsewhere or any(name.endswith(".pth") for name in names):
        return []
    own = {name.partition(".")[0] for name in names}

    def starts_so(step: Step) -> bool:
        if step.kind != "import" or step.before or step.member or "." in step.target:
            return False
        file = sources.files.get(step.target)
        if not file or step.target in sources.programs:
            return step.target == "torch"
        has_twin = {step.target, f"{step.target}.py"} <= names
        return not has_twin and starts_with_torch(file.read_bytes(), own)

    return [number for number in tree.steps[0].children if starts_so(tree.steps[number])]
