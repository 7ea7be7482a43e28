from hypothesis import given, settings
from support import audit
from support.mutations import edits, mutated
from support.wheels import make_sdist


@settings(max_examples=60)
@given(edits)
def test_a_mutated_sdist_gives_findings_and_no_traceback(changes):
    sdist = make_sdist()
    sdist.write_bytes(mutated(sdist.read_bytes(), changes))
    assert (result := audit(sdist, pypi=True)).status == bool(result.errors)
