"""Each folder of the source uses only those that docs/development.md lists below it."""

import re

from conftest import ROOT


def test_includes_go_down_the_table():
    order = re.findall(r"^\| `src/(\w+)`", (ROOT / "docs/development.md").read_text(), re.M)
    assert sorted(order) == sorted(path.name for path in (ROOT / "src").iterdir() if path.is_dir())
    upward = [
        (path.name, used)
        for place, folder in enumerate(order)
        for path in (ROOT / "src" / folder).glob("*.*")
        for used in re.findall(r'#include "(\w+)/', path.read_text())
        if used in order[:place]
    ]
    assert upward == []
