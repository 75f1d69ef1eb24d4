"""Usage: python -m cushadow.kernel IPYKERNEL-ARGUMENT...

A Jupyter kernel under cushadow, which raises each finding in the cell that caused it.
"""

from __future__ import annotations

import linecache
import os
import re
import sys
import tempfile
from pathlib import Path
from typing import Any

from cushadow import native
from cushadow.channel import Channel, printable

LOST = "The GPU has ended this kernel's CUDA context. Restart the kernel to use CUDA again.\n"


class CushadowError(RuntimeError):
    """A cell misused memory."""

    def _render_traceback_(self) -> list[str]:
        return [f"{type(self).__name__}: {self}"]


def with_cells(text: str, shell: Any) -> str:
    """A cell has the name of a file that does not exist, so only the shell knows its lines."""

    def describe(frame: re.Match[str]) -> str:
        lead, file, line, function = frame.groups()
        file = os.path.abspath(file)
        source = "" if os.path.exists(file) else linecache.getline(file, int(line)).strip()
        if not source:
            return frame[0]
        number = getattr(shell.compile, "_filename_map", {}).get(file)
        place = f"In [{number}], line {line}," if number else f"{file}:{line}"
        return f"{lead}{place} in {function}\n       {printable(source)}"

    return re.sub(r"^(  #\d+ )(.+):(\d+) in (.*)$", describe, text, flags=re.MULTILINE)


def serve(channel: Channel, arguments: list[str]) -> None:
    from ipykernel.ipkernel import IPythonKernel
    from ipykernel.kernelapp import IPKernelApp
    from ipykernel.zmqshell import ZMQInteractiveShell
    from traitlets import Type

    class Shell(ZMQInteractiveShell):  # type: ignore[misc]
        depth = 0  # Magics run cells within cells.

        async def run_ast_nodes(self, *arguments: Any, result: Any = None, **more: Any) -> bool:
            if self.depth == 0:
                channel.begin(f"In [{getattr(result, 'execution_count', None) or ' '}]")
            self.depth += 1
            try:
                raised = await super().run_ast_nodes(*arguments, result=result, **more)
            finally:
                self.depth -= 1
            return bool((self.depth == 0 and self.raise_findings(result)) or raised)

        def raise_findings(self, result: Any) -> bool:
            channel.settle()
            own = channel.claim()
            for late in channel.claim(any_scope=True):
                print(f"From {late.test or 'no cell'}:\n{late.text}", end="", file=sys.stderr)
            print(*(each.text for each in own if each.advisory), sep="", end="", file=sys.stderr)
            texts = [with_cells(each.text, self) for each in own if not each.advisory]
            if not texts:
                return False
            lost = LOST if os.getpid() in channel.stopped else ""
            error = CushadowError(("\n".join(texts) + lost).rstrip())
            if result is not None:
                result.error_in_exec = error
            self.showtraceback((CushadowError, error, None))
            return True

    class Kernel(IPythonKernel):  # type: ignore[misc]
        shell_class = Type(Shell)

    IPKernelApp.launch_instance(argv=arguments, kernel_class=Kernel)


def main() -> None:
    if os.environ.pop(native.RESTARTED, "") != str(os.getpid()):
        try:
            os.environ.update(native.preload_variables())
        except native.OptionError as error:
            sys.exit(str(error))
        os.environ[native.RESTARTED] = str(os.getpid())
        native.become([sys.executable, "-m", "cushadow.kernel", *sys.argv[1:]])
    if native.settle_function() is None:
        sys.exit("cushadow: the library could not be preloaded into this Python")
    # A notebook's own files must not hide the kernel's modules. IPython puts its folder back.
    if sys.path[0] in ("", os.getcwd()):
        del sys.path[0]
    with tempfile.TemporaryDirectory(prefix="cushadow-") as folder:
        serve(Channel(Path(folder)), sys.argv[1:])


if __name__ == "__main__":
    main()
