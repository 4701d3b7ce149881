"""Replaces a file at once, or not at all."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO


@contextmanager
def replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file, which takes the place of `path` once the block ends and it is on the disk.

    A symbolic link is followed. Whoever has the earlier file open or mapped keeps its contents.
    """
    given = os.fsdecode(path)
    target = os.path.realpath(given)
    folder = os.path.dirname(target)
    partial = os.path.join(folder, f".downhaul-{secrets.token_hex(8)}.partial")
    try:
        earlier = _earlier_file(given)
        mode = 0o600 if earlier else 0o666
        with open(partial, "xb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
            yield file
            file.flush()
            if earlier:
                _inherit_access(file.fileno(), earlier)
            os.fsync(file.fileno())
        os.replace(partial, target)
        _sync_folder(folder)
    except BaseException as error:
        with suppress(OSError):
            os.unlink(partial)
        if isinstance(error, OSError) and error.errno and error.filename in (None, partial):
            raise OSError(error.errno, error.strerror, given) from None
        raise


def _earlier_file(path: str) -> os.stat_result | None:
    """Refuses what `open` would refuse to write, and what a rename would destroy."""
    if os.path.isdir(path) or path.endswith(os.sep):
        raise _error(errno.EISDIR, path)
    try:
        status = os.stat(path)
    except FileNotFoundError:
        if not path:
            raise
        return None
    if not stat.S_ISREG(status.st_mode):
        raise OSError(errno.EINVAL, "Not a regular file", path)
    if not os.access(path, os.W_OK, effective_ids=True):
        raise _error(errno.EACCES, path)
    return status


def _error(number: int, path: str) -> OSError:
    return OSError(number, os.strerror(number), path)


def _inherit_access(descriptor: int, earlier: os.stat_result) -> None:
    # Only root may give a file away, and others only to a group of their own.
    with suppress(OSError):
        os.fchown(descriptor, -1, earlier.st_gid)
        os.fchown(descriptor, earlier.st_uid, -1)
    # Some file systems give all files one mode, and refuse to set it.
    if os.fstat(descriptor).st_mode != earlier.st_mode:
        os.fchmod(descriptor, stat.S_IMODE(earlier.st_mode))


def _sync_folder(folder: str) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    except OSError as error:
        if error.errno != errno.EINVAL:  # from a file system that has no need of it
            raise
    finally:
        os.close(descriptor)
