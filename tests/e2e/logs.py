"""Logs for the tests of `cushadow report`, grown from a real one."""

import functools
import json
import tempfile
from pathlib import Path

from conftest import CUSHADOW, PROGRAMS, PYTHON, Runner

HOSTILE = '<script>document.title="x"</script>]]>&amp;\'"[a](b)\x1b[31m\x00\n\u202e\udcff'
SHOWN = '<script>document.title="x"</script>]]>&amp;\'"'


@functools.cache
def real_log():
    with tempfile.TemporaryDirectory() as folder:
        scenario = (PROGRAMS / "scenarios.py", "into_a_neighbour", "bug")
        result = Runner(Path(folder), False).checked(PYTHON, *scenario)
    return json.dumps([result.finding, result.summary])


def process(pid=1, *, bug=True, line=None, source=None, **fields):
    """One process's records. `line` and `source` are those of its launch."""
    finding, summary = json.loads(real_log())
    frame = next(frame for frame in finding["stack"] if "source" in frame)
    frame.update(line=line or frame["line"], source=source or frame["source"])
    summary["findings"] = int(bug)
    return [{**record, "pid": pid, **fields} for record in [finding] * bug + [summary]]


def hostile():
    finding, summary = process(kernel=HOSTILE, host=HOSTILE, test=HOSTILE, symbol=HOSTILE)
    finding["message"] += HOSTILE
    finding["access"].update(file=HOSTILE, source=HOSTILE)
    for frame in finding["stack"] + finding["allocation"]["stack"] + finding["neighbour"]["stack"]:
        frame.update(function=HOSTILE, file=HOSTILE, source=HOSTILE)
    summary["launches"] += 2
    summary["unchecked"] = [{"kernel": HOSTILE, "reason": HOSTILE, "launches": 2}]
    summary["fallbacks"] = [HOSTILE]
    summary["suppressions"] = [{"rule": HOSTILE, "place": HOSTILE, "findings": 0}]
    return [finding, summary]


def encoded(records):
    lines = (json.dumps(record, ensure_ascii=False) + "\n" for record in records)
    return "".join(lines).encode(errors="surrogateescape")


def report(runner, records, *options):
    (runner.folder / "run.jsonl").write_bytes(encoded(records))
    return runner.native(CUSHADOW, "report", *options, "run.jsonl")
