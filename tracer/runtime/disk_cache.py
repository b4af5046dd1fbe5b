"""Keeps compiled code on disk between runs, through JAX's persistent cache.

JAX can bound that cache itself, but then it reads the whole folder for each new entry, which with
thousands of eager ops takes longer than compiling one. It also keeps a damaged entry for good. So
the folder is tidied here, twice in a run.
"""

from __future__ import annotations

import atexit
import contextlib
import importlib.util
import os
import re
import stat
import sys
import time
import warnings
from pathlib import Path

import jax
from jax.experimental.compilation_cache.compilation_cache import reset_cache

from tracer.core.errors import located
from tracer.core.modes import require_python

MAX_BYTES = 2**30
_LEAST_CHARGE = 1 << 16  # bytes for an entry, which bounds their number too
_ENTRY = re.compile(r".+-[0-9a-f]{64}-cache")
_STAMP = "tracer-checked"  # entries that have not changed since this file's time are sound
_is_decided = False


def enable_cache(path: str | os.PathLike[str] | None = None) -> None:
    """Keep compiled code in the folder `path`, whatever `TRACER_CACHE` says.

    The default is `tracer` in the user's cache folder. Entries beyond 1 GB are removed, the longest
    unused first. This changes JAX's settings for the whole process.
    """
    global _is_decided
    require_python("enable_cache() changes a global setting")
    if not isinstance(path, str | os.PathLike | None) or path == "" or "://" in str(path):
        raise ValueError(located(f"enable_cache takes the path of a local folder, not {path!r}."))
    try:
        _use(_default_folder() if path is None else Path(path))
    except OSError as error:
        message = (
            f"enable_cache cannot use {path or 'its folder'}: {error}. Give it another folder."
        )
        raise type(error)(located(message)) from None
    jax.config.update("jax_enable_compilation_cache", True)
    _is_decided = True


def use_default_cache() -> None:
    """Before each compile. The first one decides, so a cache that the user sets for JAX stays."""
    global _is_decided
    if _is_decided:
        return
    _is_decided, setting = True, os.environ.get("TRACER_CACHE")
    if setting != "off" and not jax.config.values["jax_compilation_cache_dir"]:
        try:
            _use(Path(setting) if setting else _default_folder())
        except (OSError, RuntimeError) as error:  # the second if there is no home folder
            if setting:
                warnings.warn(f"TRACER_CACHE: {error}. No compiled code is kept.", stacklevel=1)


def _default_folder() -> Path:
    usual = {"darwin": "~/Library/Caches", "win32": os.environ.get("LOCALAPPDATA")}
    return Path(os.environ.get("XDG_CACHE_HOME") or usual.get(sys.platform) or "~/.cache", "tracer")


def _use(path: Path) -> None:
    folder = path.expanduser().resolve()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        raise PermissionError(f"{folder} is not writable")
    if sys.platform != "win32":
        _require_private(folder)
    _tidy(folder)
    atexit.unregister(_tidy)
    atexit.register(_tidy, folder)
    reset_cache()  # or JAX would stay with a folder that it has already opened
    jax.config.update("jax_compilation_cache_dir", str(folder))
    # By default JAX keeps only what took a second to compile, and so no eager op.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.config.update("jax_persistent_cache_min_entry_size_bytes", -1)


def _require_private(folder: Path) -> None:
    """The entries are machine code, so whoever can replace one can run code as the user."""
    own = folder.stat()
    is_open = own.st_uid != os.geteuid() or own.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    modes = [parent.stat().st_mode for parent in folder.parents]
    if is_open or any(mode & stat.S_IWOTH and not mode & stat.S_ISVTX for mode in modes):
        raise PermissionError(f"other users can write to {folder}; `chmod go-w` stops that")


def _tidy(folder: Path) -> None:
    """Remove JAX's entries that are damaged or beyond the bound. Other runs may be doing so too."""
    stamp, began, entries = folder / _STAMP, time.time() - 2, []  # file times are coarse
    checked = stamp.stat().st_mtime if stamp.exists() else 0
    for path in folder.glob("*-cache"):
        with contextlib.suppress(OSError):
            if _ENTRY.fullmatch(path.name):
                status = path.stat()
                if status.st_ctime < checked or _is_sound(path):
                    entries.append((max(status.st_atime, status.st_mtime), status.st_size, path))
                else:
                    path.unlink()
    room = MAX_BYTES
    with contextlib.suppress(OSError):
        for _, size, path in sorted(entries, reverse=True):
            if (room := room - max(size, _LEAST_CHARGE)) < 0:
                path.unlink(missing_ok=True)
        stamp.touch()
        os.utime(stamp, (began, began))


def _is_sound(entry: Path) -> bool:
    """Whether it decompresses, with the module that JAX would choose."""
    name = "zstandard" if importlib.util.find_spec("zstandard") else "zlib"
    codec = importlib.import_module("compression.zstd" if sys.version_info >= (3, 14) else name)
    try:
        return bool(codec.decompress(entry.read_bytes()))
    except Exception:  # each has errors of its own
        return False
