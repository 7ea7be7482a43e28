from .running import command


def nox(*words, **options):
    return command(*words, program=("-m", "nox"), **options)


def invoke(*words, **options):
    return command(*words, program=("-m", "invoke"), **options)
