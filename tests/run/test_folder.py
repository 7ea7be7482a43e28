"""The run folder never takes or loses a file of the user's."""

from pathlib import Path

from support import check, make_wheel, write


def test_a_folder_of_the_users_is_never_taken_for_a_run_folder():
    write({"dist/precious.whl": "x"})
    assert check("audit", make_wheel(), "--out", ".").status == 2
    assert Path("dist/precious.whl").exists()


def test_a_wheel_inside_the_run_folder_survives_being_named():
    wheel = check("audit", make_wheel(), "--out", "run").wheel("run")
    assert check("audit", wheel, "--out", "run", config="smoke.timeout = 1").status == 0
    assert wheel.exists()
