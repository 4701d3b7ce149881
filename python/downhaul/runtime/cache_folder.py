"""A private, bounded folder of checked entries, which any number of processes may share.

No process waits for another, so one that is killed or stopped holds nothing up.
"""

import hashlib
import os
import re
import stat
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple

DEFAULT_LIMIT = 10**9

_ENTRY = re.compile(r"[0-9a-f]{64}\.dhc")
# Entries are written here first. It is nearly always empty, so that it is cheap to tidy.
_DRAFTS = "downhaul-drafts"
# A draft this old has lost its writer.
_ABANDONED_SECONDS = 60
# Each writer appends a byte for each block that it adds, so its length bounds the blocks in use.
_TALLY = "downhaul-tally"
_BLOCK = 4096
# The part of the limit that an eviction leaves in use. The rest puts the next one off.
_KEPT = 0.8
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# Opening a pipe would wait for its other end.
_PLAINLY = os.O_NOFOLLOW | os.O_NONBLOCK
_SIZE = re.compile(r"(\d{1,20}(?:\.\d+)?) ?(?:([KMGT])(I?))?B?")


class Entry(NamedTuple):
    last_use: int
    size: int
    name: str


class CacheFolder(NamedTuple):
    """Its methods raise `OSError` for whatever is wrong with the folder or an entry."""

    path: str
    # In bytes.
    limit: int

    def read(self, key: bytes) -> bytes | None:
        with (
            suppress(FileNotFoundError),
            self._trusted() as folder,
            _opened(_name(key), os.O_RDONLY | _PLAINLY, folder) as descriptor,
        ):
            status = _check_private(descriptor)
            if not stat.S_ISREG(status.st_mode) or status.st_size > self.limit:
                raise OSError("the entry is no file within the limit")
            with open(descriptor, "rb", closefd=False) as file:
                checksum, contents = file.read(_CHECKSUM_BYTES), file.read()
            if checksum != _checksum(key, contents):
                raise OSError("the entry is damaged")
            with suppress(OSError):  # a read-only folder still serves
                os.utime(descriptor)
            return contents
        return None

    def write(self, key: bytes, contents: bytes) -> None:
        """It does not wait for the disk: the checksum shows what a power cut has torn."""
        data = _checksum(key, contents) + contents
        if _blocks(len(data)) > self._most_blocks:
            raise OSError("the entry is larger than the limit")
        os.makedirs(self.path, 0o700, exist_ok=True)
        with (
            self._trusted() as folder,
            _opened(_TALLY, os.O_WRONLY | os.O_APPEND | os.O_CREAT | _PLAINLY, folder) as tally,
        ):
            is_counted = os.fstat(tally).st_size > 0
            # Before the entry exists, so that being killed can only leave the tally too high.
            os.write(tally, bytes(_blocks(len(data))))
            _publish(folder, _name(key), data)
            if not is_counted or os.fstat(tally).st_size > self._most_blocks:
                self._recount(folder, tally)

    def check(self) -> None:
        with suppress(FileNotFoundError), self._trusted():
            pass

    def entries(self) -> list[Entry]:
        with suppress(FileNotFoundError), _opened(self.path, os.O_DIRECTORY) as folder:
            return _entries(folder)
        return []

    def clear(self) -> list[Entry]:
        """Removes all that is ours and nothing else, and gives the entries that there were."""
        with suppress(FileNotFoundError), _opened(self.path, os.O_DIRECTORY) as folder:
            found = _entries(folder)
            for name in (*(each.name for each in found), _TALLY):
                _remove(folder, name)
            with suppress(OSError):  # there is none, or a writer is at work
                with _opened(_DRAFTS, os.O_DIRECTORY | _PLAINLY, folder) as drafts:
                    _remove_drafts(drafts, 0)
                os.rmdir(_DRAFTS, dir_fd=folder)
            return found
        return []

    @property
    def _most_blocks(self) -> int:
        """Each also takes a byte of the tally."""
        return self.limit // (_BLOCK + 1)

    @contextmanager
    def _trusted(self) -> Iterator[int]:
        with _opened(self.path, os.O_DIRECTORY) as folder:
            _check_private(folder)
            yield folder

    def _recount(self, folder: int, tally: int) -> None:
        """Evicts the entries that were used longest ago, if the folder is nearly full."""
        before = os.fstat(tally).st_size
        entries = sorted(_entries(folder), reverse=True)
        used = sum(_blocks(each.size) for each in entries)
        while used > _KEPT * self._most_blocks and len(entries) > 1:
            oldest = entries.pop()
            _remove(folder, oldest.name)
            used -= _blocks(oldest.size)
        added_meanwhile = max(os.fstat(tally).st_size - before, 0)
        os.ftruncate(tally, used + added_meanwhile)


def configured() -> CacheFolder | None:
    """The folder that the environment names, or None if the cache is off."""
    path, limit = os.environ.get("DOWNHAUL_CACHE_DIR") or _default_path(), _limit()
    return None if path == "off" or limit == 0 else CacheFolder(path, limit)


def _default_path() -> str:
    """XDG says to ignore a relative path, and `~` stays one for a user with no home."""
    bases = os.environ.get("XDG_CACHE_HOME", ""), os.path.expanduser("~/.cache")
    return next((os.path.join(base, "downhaul") for base in bases if os.path.isabs(base)), "off")


def _limit() -> int:
    if not (setting := os.environ.get("DOWNHAUL_CACHE_SIZE")):
        return DEFAULT_LIMIT
    if not (found := _SIZE.fullmatch(setting.upper())):
        raise ValueError(f"DOWNHAUL_CACHE_SIZE must be a size such as 500M or 2G, not {setting!r}")
    number, prefix, is_binary = found.groups()
    return int(float(number) * (1024 if is_binary else 1000) ** " KMGT".index(prefix or " "))


def _name(key: bytes) -> str:
    return f"{key.hex()}.dhc"


def _checksum(key: bytes, contents: bytes) -> bytes:
    """With the key, so that an entry is good only under its own name."""
    return hashlib.sha256(key + contents).digest()


def _blocks(size: int) -> int:
    return -(-size // _BLOCK)


@contextmanager
def _opened(name: str, flags: int, folder: int | None = None) -> Iterator[int]:
    descriptor = os.open(name, flags, 0o600, dir_fd=folder)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def _check_private(descriptor: int) -> os.stat_result:
    """Whoever can write an entry can run code in our name."""
    status = os.fstat(descriptor)
    what = "the folder" if stat.S_ISDIR(status.st_mode) else "the entry"
    if status.st_uid != os.geteuid():
        raise PermissionError(f"{what} belongs to another user")
    if status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
        raise PermissionError(f"other users can write to {what}")
    return status


def _publish(folder: int, name: str, data: bytes) -> None:
    with suppress(FileExistsError):
        os.mkdir(_DRAFTS, 0o700, dir_fd=folder)
    with _opened(_DRAFTS, os.O_DIRECTORY | _PLAINLY, folder) as drafts:
        _check_private(drafts)
        _remove_drafts(drafts, _ABANDONED_SECONDS)
        draft = _name(os.urandom(32))
        try:
            with (
                _opened(draft, os.O_WRONLY | os.O_CREAT | os.O_EXCL, drafts) as descriptor,
                open(descriptor, "wb", closefd=False) as file,
            ):
                file.write(data)
            os.replace(draft, name, src_dir_fd=drafts, dst_dir_fd=folder)
        except BaseException:
            _remove(drafts, draft)
            raise


def _remove_drafts(drafts: int, least_age: float) -> None:
    for each in _entries(drafts):
        if abs(time.time() - each.last_use / 1e9) >= least_age:
            _remove(drafts, each.name)


def _entries(folder: int) -> list[Entry]:
    found = []
    for name in filter(_ENTRY.fullmatch, os.listdir(folder)):
        with suppress(FileNotFoundError):
            status = os.lstat(name, dir_fd=folder)
            if stat.S_ISREG(status.st_mode):
                found.append(Entry(status.st_mtime_ns, status.st_size, name))
    return found


def _remove(folder: int, name: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(name, dir_fd=folder)
