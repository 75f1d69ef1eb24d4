"""Kernels in CUDA graphs are checked at every replay."""

import pytest
from conftest import PROGRAMS, PYTHON, source_line

SCRIPT = PROGRAMS / "graphs.py"
KINDS = {
    "overrun": "out-of-bounds",
    "freed_between_replays": "use-after-free",
    "table_filled_after_capture": "out-of-bounds",
    "table_changed_between_queued_replays": "out-of-bounds",
    "freed_after_updates": "use-after-free",
    "hint_is_freed": "use-after-free",
    "nested_and_freed": "use-after-free",
    "in_conditional_node": "out-of-bounds",
    "freed_under_conditional_node": "use-after-free",
    "node_updated": "out-of-bounds",
    "graph_updated": "out-of-bounds",
}


@pytest.mark.parametrize("name", KINDS)
def test_bug_is_blamed_on_the_replay(run, name):
    result = run.checked(PYTHON, SCRIPT, name, "bug")
    finding = result.finding
    assert (result.status, finding["kind"]) == (1, KINDS[name])
    assert source_line(finding["stack"], SCRIPT).endswith("# CULPRIT")
    assert source_line(finding["capture_stack"], SCRIPT).endswith("# RECORDED")
    assert ("free_stack" in finding["allocation"]) == (KINDS[name] == "use-after-free")


def test_graph_that_the_device_may_launch_is_checked(run):
    finding = run.checked(PYTHON, SCRIPT, "for_the_device", "bug").finding
    assert (finding["kind"], finding["allocation"]["size"]) == ("out-of-bounds", 12)
    assert source_line(finding["stack"], SCRIPT).endswith("# RECORDED")


def test_freed_tile_is_found_in_a_graph_that_the_device_may_launch(fake):
    assert fake.checked(PYTHON, SCRIPT, "tile_freed_for_the_device", "fixed").status == 0
    finding = fake.checked(PYTHON, SCRIPT, "tile_freed_for_the_device", "bug").finding
    assert (finding["kind"], finding["allocation"]["size"]) == ("use-after-free", 128)


@pytest.mark.parametrize("name", [*KINDS, "for_the_device"])
def test_fix_is_silent_and_exact(run, name):
    native = run.native(PYTHON, SCRIPT, name, "fixed")
    result = run.checked(PYTHON, SCRIPT, name, "fixed")
    assert (native.status, result.status, result.stdout) == (0, 0, native.stdout), result
    assert result.summary["checked_launches"] == result.summary["launches"] > 0, result
