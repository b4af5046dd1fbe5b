"""Keeps compiled code on disk between runs, through JAX's persistent cache.

JAX can bound that cache itself, but then it reads the whole folder for each new entry, which with
thousands of eager ops takes longer than compiling one. So it is trimmed here, twice in a run.
"""

from __future__ import annotations

import atexit
import contextlib
import os
import re
import sys
from pathlib import Path

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tracer.core.errors import located
from tracer.core.modes import require_python

MAX_BYTES = 2**30
_BLOCK = 4096  # what the smallest file takes up
_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")


def enable_cache(path: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled code in the folder `path`, so that a later run compiles none of it again.

    The default is `tracer` in the user's cache folder. Entries beyond 1 GB are removed, the longest
    unused first. This changes JAX's settings for the whole process. Whoever can write to the folder
    can run code as you.
    """
    require_python("enable_cache() changes a global setting")
    if not isinstance(path, str | os.PathLike | None) or path == "" or "://" in str(path):
        raise ValueError(located(f"enable_cache takes the path of a local folder, not {path!r}."))
    folder = (_default_folder() if path is None else Path(path)).expanduser().absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
            raise PermissionError("it is not writable")
    except OSError as error:
        message = f"enable_cache cannot use {folder} ({error}). Give it another folder."
        raise type(error)(located(message)) from None
    _trim(folder)
    atexit.unregister(_trim)
    atexit.register(_trim, folder)
    reset_cache()  # or JAX would stay with a folder that it has already opened
    jax.config.update("jax_enable_compilation_cache", True)
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # By default JAX keeps only what took a second to compile, and so no eager op.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)


def _default_folder() -> Path:
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}
    return Path(os.environ.get("XDG_CACHE_HOME") or usual.get(sys.platform) or "~/.cache", "tracer")


def _trim(folder: Path) -> None:
    """Remove JAX's entries beyond the bound, and no other file. Other runs may be doing so too."""
    entries = []
    for path in folder.glob("*-cache"):
        with contextlib.suppress(OSError):
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
    room = MAX_BYTES
    for _, size, path in sorted(entries, reverse=True):
        room -= max(size, _BLOCK)
        if room < 0 or not size:  # a run that was killed can leave an empty one
            with contextlib.suppress(OSError):
                path.unlink()
