"""Each test's name says how it must end under the plugin."""

import subprocess
import sys

import bugs
import pytest
from driver import call

SERVER = "import bugs, sys\nfor line in sys.stdin: bugs.commit(line.strip()); print(flush=True)"


@pytest.fixture(scope="module")
def ask():
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", SERVER], **pipes) as server:

        def send(name):
            print(name, file=server.stdin, flush=True)
            assert server.stdout.readline() == "\n"

        yield send


@pytest.fixture
def bad_setup():
    bugs.commit("overrun")


def test_failed_without_waiting():
    bugs.commit("overrun")


def test_passed_after_that():
    bugs.commit("none")


def test_failed_twice_over():
    bugs.commit("stale")
    raise ValueError("its own failure")


def test_error_in_a_fixture(bad_setup):
    pass


@pytest.mark.xfail
def test_failed_though_marked_xfail():
    bugs.commit("overrun")
    raise ValueError


def test_failed_though_it_skips():
    bugs.commit("overrun")
    pytest.skip("too late")


def test_passed_with_a_server(ask):
    ask("none")


def test_failed_in_the_server(ask):
    ask("overrun")
    ask("none")


def test_passed_with_the_same_server(ask):
    ask("none")


def test_failed_in_a_child():
    subprocess.run([sys.executable, bugs.__file__, "overrun"], check=True)


@pytest.mark.cushadow_skip
def test_passed_unchecked():
    bugs.commit("overrun")
    bugs.commit("long_copy")


@pytest.mark.cushadow_expect("out-of-bounds")
def test_passed_as_expected():
    bugs.commit("overrun")


@pytest.mark.cushadow_expect("out-of-bounds")
def test_failed_for_another_kind():
    bugs.commit("stale")


@pytest.mark.cushadow_expect
def test_failed_for_lack_of_a_finding():
    bugs.commit("none")


@pytest.mark.cushadow_expect("overflow")
def test_failed_for_an_unknown_kind():
    pass


def test_failed_and_lost_its_context():
    bugs.commit("assertion")


def test_passed_in_a_new_context():
    bugs.commit("none")


@pytest.mark.cushadow_expect("device-assert")
def test_passed_and_lost_that_context_too():
    with pytest.raises(RuntimeError):
        bugs.commit("assertion")


def test_skipped_there():
    pytest.skip("for its own reasons")


def test_failed_in_a_third_context():
    bugs.commit("overrun")


def test_passed_at_last():
    bugs.commit("none")
    call("cuCtxSynchronize")
