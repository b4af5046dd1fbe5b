"""`python -m tracer script.py`: runs a program in which `import paddle` gives tracer."""

from __future__ import annotations

import os
import re
import runpy
import sys

from tracer.compat.alias import alias_paddle

USAGE = """\
usage: python -m tracer script.py [argument ...]
       python -m tracer -m module [argument ...]

Runs a program in which `import paddle` gives tracer."""


def main(arguments: list[str]) -> None:
    if arguments[:1] in (["-h"], ["--help"]):
        print(USAGE)
        return
    is_module = arguments[:1] == ["-m"]
    arguments = arguments[is_module:]
    if not arguments or arguments[0].startswith("-"):
        sys.exit(USAGE)
    target = arguments[0]
    if not is_module and not os.path.exists(target):
        sys.exit(f"python -m tracer: there is no file {target!r}.")
    alias_paddle()
    sys.argv[:] = arguments
    if is_module:
        target = re.sub(r"^paddle\b", "tracer", target)
        runpy.run_module(target, run_name="__main__", alter_sys=True)
        return
    if not sys.flags.safe_path:  # as Python does, look beside the script, not in the working folder
        sys.path[0] = os.path.dirname(os.path.realpath(target))
    runpy.run_path(target, run_name="__main__")


if __name__ == "__main__":
    main(sys.argv[1:])
