"""Checking needs no entry point newer than CUDA 11.7. Only on the fake driver."""

import pytest
from conftest import BUILD, CUSHADOW, PROGRAMS, PYTHON

OLD = {"LD_LIBRARY_PATH": str(BUILD / "tests/old_fake_driver")}


def test_self_test_passes(fake):
    result = fake.native(CUSHADOW, "self-test", **OLD)
    assert (result.status, result.stdout.splitlines()[-1]) == (0, "passed"), result.stdout


@pytest.mark.parametrize(
    ("script", "name", "kind"),
    [
        ("scenarios.py", "one_past_the_end", "out-of-bounds"),
        ("scenarios.py", "module_variables", "out-of-bounds"),
        ("graphs.py", "overrun", "out-of-bounds"),
        ("graphs.py", "freed_between_replays", "use-after-free"),
    ],
)
def test_bug_is_found_and_its_fix_is_checked(fake, script, name, kind):
    assert fake.checked(PYTHON, PROGRAMS / script, name, "bug", **OLD).finding["kind"] == kind
    fixed = fake.checked(PYTHON, PROGRAMS / script, name, "fixed", **OLD)
    assert (fixed.status, fixed.summary["unchecked"]) == (0, []), fixed
