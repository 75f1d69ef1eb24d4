"""Adds a kernel to Jupyter that runs this Python under cushadow."""

from __future__ import annotations

import argparse
import importlib.util
import json
import shlex
import sys
import tempfile
from pathlib import Path

from cushadow import native


def main(words: list[str]) -> int:
    parser = argparse.ArgumentParser(
        "cushadow install-kernel",
        description=__doc__,
        epilog="Any other option is one of 'cushadow run'.",
        allow_abbrev=False,
    )
    parser.add_argument("--name", default="cushadow")
    parser.add_argument("--display-name", default="Python (cushadow)")
    place = parser.add_mutually_exclusive_group()
    place.add_argument("--user", action="store_true", help="for this user, which is the default")
    place.add_argument("--prefix", help="under this folder")
    place.add_argument(
        "--sys-prefix",
        dest="prefix",
        action="store_const",
        const=sys.prefix,
        help="for this Python",
    )
    given, flags = parser.parse_known_args(words)
    if not importlib.util.find_spec("ipykernel"):
        parser.error(f"it needs ipykernel: {shlex.quote(sys.executable)} -m pip install ipykernel")
    from jupyter_client.kernelspec import KernelSpecManager

    try:
        # With its paths made absolute. Jupyter would expand a single '$'.
        options = native.preload_variables(flags)["CUSHADOW_OPTIONS"].replace("$", "$$")
        specification = {
            "argv": [sys.executable, "-m", "cushadow.kernel", "-f", "{connection_file}"],
            "env": {"CUSHADOW_OPTIONS": options} if options else {},
            "display_name": given.display_name,
            "language": "python",
        }
        with tempfile.TemporaryDirectory() as folder:
            Path(folder).chmod(0o755)
            Path(folder, "kernel.json").write_text(json.dumps(specification, indent=1))
            installed = KernelSpecManager().install_kernel_spec(
                folder, given.name, user=not given.prefix, prefix=given.prefix
            )
    except (native.OptionError, OSError, ValueError) as error:
        print(error, file=sys.stderr)
        return 2
    print(f"Installed the kernel '{given.display_name}' in {installed}")
    return 0
