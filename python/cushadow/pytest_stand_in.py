"""Runs tests in a second pytest, for a process that cannot check them itself.

That is one whose CUDA context a fault has ended for good, or one that called pytest.main and so
cannot be started again under the library.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Callable, Generator
from pathlib import Path
from typing import Any

import pytest

DESCRIPTOR = "CUSHADOW_STAND_IN"


def register(config: pytest.Config, is_lost: Callable[[], bool], folder: Path) -> None:
    descriptor = os.environ.pop(DESCRIPTOR, None)
    plugin = StandIn(int(descriptor), is_lost, folder) if descriptor else Delegator(is_lost, folder)
    config.pluginmanager.register(plugin)


class Line:
    """Carries JSON both ways."""

    def __init__(self, end: socket.socket) -> None:
        end.set_inheritable(False)
        end.settimeout(None)
        with end:
            self.file = end.makefile("rwb")

    def send(self, message: object) -> None:
        self.file.write(json.dumps(message, default=str).encode() + b"\n")
        self.file.flush()

    def receive(self) -> Any:
        return json.loads(self.file.readline() or "null")


class StandIn:
    """The plugin of the second pytest. It collects the same tests, and runs those it is told to."""

    def __init__(self, descriptor: int, is_lost: Callable[[], bool], folder: Path) -> None:
        self.line = Line(socket.socket(fileno=descriptor))
        self.is_lost, self.folder = is_lost, folder
        self.reports: list[pytest.TestReport] = []

    @pytest.hookimpl(hookwrapper=True, tryfirst=True)
    def pytest_cmdline_main(self, config: pytest.Config) -> Generator[None]:
        vars(config.option).update(numprocesses=0, dist="no", tx=[], xmlpath=None, maxfail=0)
        vars(config.option).update(usepdb=False, basetemp=tempfile.mkdtemp(dir=self.folder))
        yield

    def pytest_runtest_logreport(self, report: pytest.TestReport) -> None:
        self.reports.append(report)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        config, items = session.config, {item.nodeid: item for item in session.items}
        while names := self.line.receive():
            # xdist adds "@GROUP" to some names.
            item, following = (
                items.get(name) or items.get(name.rpartition("@")[0]) for name in names
            )
            if item is None:
                pytest.exit(f"{names[0]} was not collected again")
            self.reports = []
            config.hook.pytest_runtest_protocol(item=item, nextitem=following)
            pack = config.hook.pytest_report_to_serializable
            reports = [pack(config=config, report=report) for report in self.reports]
            self.line.send({"reports": reports, "lost": self.is_lost()})
        return True


class Child:
    def __init__(self, config: pytest.Config, folder: Path) -> None:
        ours, theirs = socket.socketpair()
        self.line = Line(ours)
        self.output = tempfile.TemporaryFile(dir=folder)  # noqa: SIM115
        variables = {**os.environ, DESCRIPTOR: str(theirs.fileno())}
        variables.pop("PYTEST_CURRENT_TEST", None)
        variables["PYTHONPATH"] = os.pathsep.join(sys.path)
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "pytest", *map(str, config.invocation_params.args)],
                cwd=config.invocation_params.dir,
                env=variables,
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=self.output,
                stderr=subprocess.STDOUT,
            )

    def ask(self, message: object) -> Any:
        """None if it has ended."""
        try:
            self.line.send(message)
            return self.line.receive() if message else None
        except OSError:
            return None

    def close(self) -> str:
        """Says how it ended."""
        self.ask(None)
        try:
            self.process.wait(60)
        except subprocess.TimeoutExpired:
            self.process.kill()
        with self.output, contextlib.suppress(OSError), self.line.file:
            self.output.seek(0)
            last = self.output.read()[-4000:].decode(errors="replace")
        return f"cushadow: the process that ran this test ended with {self.process.wait()}\n{last}"


class Delegator:
    """The plugin of the first pytest."""

    def __init__(self, is_needed: Callable[[], bool], folder: Path) -> None:
        self.is_needed, self.folder = is_needed, folder
        self.child: Child | None = None

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_protocol(
        self, item: pytest.Item, nextitem: pytest.Item | None
    ) -> bool | None:
        if not self.is_needed():
            return None
        try:  # The stand-in's fixtures may need what ours hold.
            item.session._setupstate.teardown_exact(None)
        except Exception as error:
            warnings.warn(f"a fixture's teardown failed after a GPU fault: {error!r}", stacklevel=1)
        item.ihook.pytest_runtest_logstart(nodeid=item.nodeid, location=item.location)
        for report in self.run(item, nextitem):
            report.nodeid = item.nodeid
            item.ihook.pytest_runtest_logreport(report=report)
        item.ihook.pytest_runtest_logfinish(nodeid=item.nodeid, location=item.location)
        return True

    def run(self, item: pytest.Item, following: pytest.Item | None) -> list[pytest.TestReport]:
        config = item.config
        child, self.child = self.child or Child(config, self.folder), None
        try:
            answer = child.ask([item.nodeid, following.nodeid if following else ""])
        except BaseException:  # Ctrl-C, or a timeout.
            child.process.kill()
            child.close()
            raise
        if answer is None:
            return [
                pytest.TestReport(item.nodeid, item.location, {}, "failed", child.close(), "call"),
                pytest.TestReport(item.nodeid, item.location, {}, "passed", None, "teardown"),
            ]
        if answer["lost"]:
            child.close()
        else:
            self.child = child
        for data in answer["reports"]:
            data["location"] = tuple(data["location"])
            if isinstance(data["longrepr"], list):  # Of a skip.
                data["longrepr"] = tuple(data["longrepr"])
        unpack = config.hook.pytest_report_from_serializable
        return [unpack(config=config, data=data) for data in answer["reports"]]

    @pytest.hookimpl(tryfirst=True)
    def pytest_sessionfinish(self) -> None:
        if self.child:
            self.child.close()
