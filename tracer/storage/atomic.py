"""Replaces a file in one step: a reader finds the old one or the new one, whatever happens."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import os
import shutil
import stat
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

if sys.platform != "win32":
    import fcntl

_ABANDONED_AFTER = 3600  # seconds without a write


@contextlib.contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a scratch path to write. If the block ends well, that file becomes `path`.

    Missing folders are made, a link is followed, and an old file's permissions are kept. An
    OSError names `path`.
    """
    target = Path(os.path.realpath(path))
    try:
        if os.fspath(path).endswith(os.sep) or (target.exists() and not target.is_file()):
            raise OSError(errno.EISDIR, "This is a folder or a device; give a file's name")
        target.parent.mkdir(parents=True, exist_ok=True)
        prefix = f".saving-{hashlib.sha256(os.fsencode(target.name)).hexdigest()[:12]}-"
        _remove_abandoned(target.parent, prefix)
        # A folder, so that a writer's own temporary files are cleared away with it.
        with tempfile.TemporaryDirectory(prefix=prefix, dir=target.parent) as folder:
            scratch = Path(folder, "new")
            scratch.touch()
            mode = stat.S_IMODE((target if target.exists() else scratch).stat().st_mode)
            yield scratch
            _flush(scratch, os.O_RDWR)
            scratch.chmod(mode)
            os.replace(scratch, target)
    except OSError as error:
        cause = f"Nothing was saved: {error.strerror or error}"
        raise OSError(error.errno, cause, os.fspath(path)) from None
    with contextlib.suppress(OSError):  # not every system can flush a folder
        _flush(target.parent, os.O_RDONLY)


def _flush(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
        # On macOS `fsync` leaves the data in the drive's cache. Not every file system can do more.
        if sys.platform == "darwin":
            try:
                fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
            except OSError as error:
                if error.errno not in (errno.ENOTSUP, errno.EINVAL, errno.ENOTTY):
                    raise
    finally:
        os.close(descriptor)


def _remove_abandoned(folder: Path, prefix: str) -> None:
    """Free the space that killed saves of the same file still take."""
    for old in folder.glob(f"{prefix}*"):
        with contextlib.suppress(OSError):
            written = max(entry.stat().st_mtime for entry in (old, *old.iterdir()))
            if time.time() - written > _ABANDONED_AFTER:
                shutil.rmtree(old)
