"""Each folder of the source uses only those that docs/development.md lists below it."""

import re

from conftest import ROOT


def test_includes_go_down_the_table():
    order = re.findall(r"^\| `src/([\w/]+)`", (ROOT / "docs/development.md").read_text(), re.M)
    folders = {path.parent for path in (ROOT / "src").rglob("*.cc")}
    assert {ROOT / "src" / name for name in order} == folders
    upward = [
        (path.name, used)
        for place, folder in enumerate(order)
        for path in (ROOT / "src" / folder).glob("*.*")
        for used in re.findall(r'#include "([\w/]+)/\w+\.h"', path.read_text())
        if used in order[:place]
    ]
    assert upward == []
