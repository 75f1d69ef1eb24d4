"""`pytest --cushadow`: its options, and getting the tests' process under the library."""

from __future__ import annotations

import os
import subprocess
import sys
from collections.abc import Generator
from pathlib import Path

import pytest

MARKERS = (
    "cushadow_skip: run this test's kernels without cushadow's checks",
    "cushadow_expect(*kinds): this test must have a finding of each kind, or with none named, any",
)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cushadow", "checking CUDA memory accesses")
    about = "fail each test whose kernels, copies or frees misuse memory"
    group.addoption("--cushadow", action="store_true", help=about)
    parser.addini("cushadow", about, type="bool", default=False)
    about = "key=value:key=value, as in CUSHADOW_OPTIONS; see 'cushadow --help'"
    group.addoption("--cushadow-options", action="append", metavar="OPTIONS", help=about)
    parser.addini("cushadow_options", about, type="linelist")


def own_command(config: pytest.Config) -> list[str] | None:
    """How to start this process again, if it is only pytest and not a program that calls it."""
    script = Path(sys.argv[0])
    as_module = script.parts[-2:] == ("pytest", "__main__.py")
    if script.name not in ("pytest", "py.test") and not as_module:
        return None
    if sys.argv[1:] != list(config.invocation_params.args):
        return None
    if hasattr(sys, "orig_argv"):
        return [sys.executable, *sys.orig_argv[1:]]
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    return [
        sys.executable,
        *flags,
        *(["-m", "pytest"] if as_module else [str(script)]),
        *sys.argv[1:],
    ]


def start(config: pytest.Config) -> None:
    from cushadow import native, pytest_checker, pytest_session, pytest_stand_in

    folder = pytest_session.inherited_folder()
    if folder is None and os.environ.pop(native.RESTARTED, "") != str(os.getpid()):
        given = config.known_args_namespace.cushadow_options or []
        try:
            variables = native.preload_variables(
                options=":".join([*config.getini("cushadow_options"), *given])
            )
        except native.OptionError as error:
            raise pytest.UsageError(str(error)) from None
        if command := own_command(config):
            os.environ.update(variables, **{native.RESTARTED: str(os.getpid())})
            native.become(command)
        session = pytest_session.Session(config, variables)
        config.pluginmanager.register(pytest_stand_in.Delegator(lambda: True, session.folder))
        return
    if native.settle_function() is None:
        raise pytest.UsageError("cushadow: the library could not be preloaded into this Python")
    folder = folder or pytest_session.Session(config, {}).folder
    checker = pytest_checker.Checker(folder)
    config.pluginmanager.register(checker)
    pytest_stand_in.register(config, checker.has_lost_its_context, folder)


# Before output is captured, and before any conftest can use CUDA.
@pytest.hookimpl(hookwrapper=True, tryfirst=True)
def pytest_load_initial_conftests(early_config: pytest.Config) -> Generator[None]:
    wanted = early_config.known_args_namespace.cushadow or early_config.getini("cushadow")
    early_config.cushadow_started = wanted  # type: ignore[attr-defined]
    if wanted:
        start(early_config)
    yield


def is_on(config: pytest.Config) -> bool:
    return bool(getattr(config, "cushadow_started", False))


def pytest_configure(config: pytest.Config) -> None:
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)
    if not is_on(config) and config.getoption("cushadow"):
        raise pytest.UsageError("cushadow: the plugin was loaded too late; add '-p cushadow'")
    if not is_on(config) and config.getoption("cushadow_options"):
        raise pytest.UsageError("cushadow: --cushadow-options needs --cushadow")


def pytest_runtest_setup(item: pytest.Item) -> None:
    if not is_on(item.config) and item.get_closest_marker("cushadow_expect"):
        pytest.skip("it misuses memory on purpose, so it runs only with --cushadow")
