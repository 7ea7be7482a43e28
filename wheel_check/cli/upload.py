"""The two commands that upload: `release` and `upload`."""

from contextlib import ExitStack

from wheel_check import reports
from wheel_check.config.loading import Variants, choose_variant
from wheel_check.pipeline import run_pipeline
from wheel_check.run import merge
from wheel_check.run.folder import default_path, lock_folder
from wheel_check.run.options import Options
from wheel_check.run.record import load_record
from wheel_check.stages.publish.destination import destination_of
from wheel_check.stages.publish.upload import Job, send
from wheel_check.util.errors import Error


def release(options: Options, variants: Variants) -> int:
    """Run all stages, then upload. What can be refused before the first stage is refused there."""
    destination_of(variants[choose_variant(variants, options.variant)].publish)
    _refuse_partial_run(options)
    if options.arguments:
        raise Error("a wheel that was built elsewhere cannot be uploaded", "Build it through `build.command` instead.")
    return run_pipeline(options, variants, upload=True)


def upload(options: Options, variants: Variants) -> int:
    """Upload the files of run folders that passed all stages."""
    _refuse_partial_run(options)
    own_folder = options.out or default_path(options, choose_variant(variants, options.variant))
    paths = dict.fromkeys(path.resolve() for path in options.arguments or [own_folder])
    for path in paths:
        load_record(path)  # fails for a folder that does not exist, before locking would create it
    with ExitStack() as stack:
        jobs = [Job(stack.enter_context(lock_folder(path)), load_record(path)) for path in paths]
        try:
            send(jobs, variants, options)
        finally:
            for job in jobs:
                reports.save(job.record, job.folder)
    reports.show(merge.merge_all([job.record for job in jobs]), None, as_json=options.json)
    return 0


def _refuse_partial_run(options: Options) -> None:
    flags = {"--no-gpu": options.no_gpu, "--pytest-args": options.pytest_args, "--shard": options.shard}
    for flag, value in flags.items():
        if value:
            raise Error(f"refusing to upload: {flag} gives no full pass")
