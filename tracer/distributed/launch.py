"""Run a script once for each process of a job. If one fails, the others are ended."""

from __future__ import annotations

import argparse
import contextlib
import os
import runpy
import shutil
import signal
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO

from tracer.distributed.spawning import environments
from tracer.distributed.supervision import Job, ProcessFailed


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m tracer.distributed.launch", description=__doc__, allow_abbrev=False
    )
    add = parser.add_argument
    add("--nproc_per_node", "--nproc-per-node", type=int, help="default: one for each GPU, or 1")
    add("--devices", "--gpus", metavar="0,1", help="a GPU for each process")
    add("--log_dir", type=Path, help="write each rank's output here, and show only the first's")
    add("--nnodes", type=int, default=1, help="the number of machines (default: 1)")
    add("--rank", type=int, help="of this machine among them, from 0")
    add("--master", metavar="HOST:PORT", help="on machine 0 (default: a free port on loopback)")
    add("script")
    add("arguments", nargs=argparse.REMAINDER, help="for the script")
    return parser


def launch(argv: Sequence[str] | None = None) -> int:
    """Run the job that these command-line arguments describe, and return its exit status."""
    parser = _parser()
    options = parser.parse_args(argv)
    if not os.path.exists(options.script):
        parser.error(f"there is no file {options.script!r}.")
    if options.nnodes > 1 and (options.master is None or options.rank is None):
        parser.error("several machines need --master and --rank.")
    if not 0 <= (node := options.rank or 0) < options.nnodes:
        parser.error(f"--rank must be from 0 to below --nnodes, {options.nnodes}.")
    if options.master is not None and not options.master.rpartition(":")[2].isdecimal():
        parser.error(f"--master must be HOST:PORT, not {options.master!r}.")
    with contextlib.ExitStack() as files:
        try:
            place = (options.master, options.nnodes, node)
            places = environments(options.nproc_per_node, options.devices, *place)
            log = None
            if options.log_dir is not None:
                options.log_dir.mkdir(parents=True, exist_ok=True)
                log = files.enter_context(open(options.log_dir / "workerlog.0", "a+b"))
        except (ValueError, OSError) as error:
            parser.error(str(error))
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        job = Job(_run_script, (options.script, options.arguments, options.log_dir), places)
        return _watch(job, log)


def _watch(job: Job, log: BinaryIO | None) -> int:
    """Wait for the job, and show what is added to `log` meanwhile."""

    def show() -> None:
        if log is not None:
            shutil.copyfileobj(log, sys.stdout.buffer)
            sys.stdout.flush()

    try:
        while not job.join(None if log is None else 0.2):
            show()
    except ProcessFailed as failure:
        print(failure, file=sys.stderr)
        return failure.status
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    finally:
        job.stop()
        show()
    return 0


def _run_script(script: str, arguments: list[str], log_dir: Path | None) -> None:
    if log_dir is not None:
        with open(log_dir / f"workerlog.{os.environ['PADDLE_LOCAL_RANK']}", "ab") as log:
            os.dup2(log.fileno(), 1)
            os.dup2(log.fileno(), 2)
    sys.argv[:] = script, *arguments
    if not sys.flags.safe_path:  # as Python does, look beside the script, not in the working folder
        sys.path[0] = os.path.dirname(os.path.realpath(script))
    runpy.run_path(script, run_name="__main__")


if __name__ == "__main__":
    sys.exit(launch())
