"""Pointers that a kernel loads get fast checks. The fake driver counts a launch's instructions."""

import pytest
from conftest import PROGRAMS, PYTHON

SCRIPT = PROGRAMS / "loaded.py"
# The accesses in the last launch, and the instructions that each may add. The slow path adds 250.
COSTS = {
    "lasting_rows": (100, 40),
    "no_spare_predicate": (8, 75),
    "kernel_that_may_print": (100, 12),
    "temporary_rows": (8, 75),
    "table_in_place_of_an_array": (100, 12),
    "table_in_a_graph": (100, 15),
    "changed_tensor_map": (200, 12),
    "tensor_map_of_one_warp": (40, 12),
    "tensor_map_with_too_many_rows": (200, 22),
    "tensor_maps_of_an_old_tensor": (8, 180),
    "tensor_maps_of_the_last_argument": (8, 180),
    "tensor_map_among_the_arguments": (1, 210),
    "tensor_maps_in_a_graph": (8, 180),
    "tensor_map_over_all_memory": (1, 210),
    "tensor_map_of_many_sites": (160, 13),
}


@pytest.mark.parametrize("name", [*COSTS, "seams"])
def test_is_silent_and_exact(run, name):
    native, result = run.native(PYTHON, SCRIPT, name), run.checked(PYTHON, SCRIPT, name)
    assert (native.status, result.status, result.stdout) == (0, 0, native.stdout), result
    assert result.all_checked


@pytest.mark.parametrize("name", COSTS)
def test_last_launch_stays_off_the_slow_path(fake, name):
    steps = []
    for way in (fake.native, fake.checked):
        assert way(PYTHON, SCRIPT, name, FAKE_STEPS="steps").status == 0
        steps.append(int((fake.folder / "steps").read_text().split()[-1]))
    accesses, most = COSTS[name]
    assert 0 < (steps[1] - steps[0]) / accesses <= most
