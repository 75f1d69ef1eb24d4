"""`cushadow ARGUMENT...`, and `python -m cushadow SCRIPT...`."""

from __future__ import annotations

import sys

from cushadow import native

COMMANDS = (
    *("run", "environment", "report", "doctor", "inspect", "self-test", "install-kernel"),
    *("help", "--version"),
)


def command() -> None:
    name, *words = sys.argv[1:] or [""]
    if name == "install-kernel":
        from cushadow import install_kernel

        sys.exit(install_kernel.main(words))
    if name == "doctor":
        native.become([str(native.COMMAND), name, f"--python={sys.executable}", *words])
    native.become([str(native.COMMAND), *sys.argv[1:]])


if __name__ == "__main__":
    if sys.argv[1:] and sys.argv[1] in COMMANDS:
        command()
    native.become([str(native.COMMAND), "run-python", sys.executable, *sys.argv[1:]])
