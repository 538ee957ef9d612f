"""One SQLite database for a state folder, holding each monitor's items."""

import fcntl
import os
import sqlite3
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TypeVar

from crc32c import crc32c

from prmonitor.errors import Failure
from prmonitor.state.items import IncompleteState
from prmonitor.state.records import FORMAT_VERSION

T = TypeVar("T")

_APPLICATION_ID = int.from_bytes(b"prmn")
_FILE = "state.sqlite"
SHARED = ""
"""Stands in a monitor's place for the items that are the whole daemon's."""

# A rollback journal writes new pages once, where a write-ahead log writes them twice, and it
# leaves the file alone when it is only read.
_SETTINGS = """
    PRAGMA page_size = 16384;
    PRAGMA journal_mode = TRUNCATE;
    PRAGMA synchronous = FULL;
    PRAGMA secure_delete = OFF;
"""
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE items (
        monitor TEXT NOT NULL, key TEXT NOT NULL, checksum INTEGER NOT NULL, value BLOB NOT NULL,
        UNIQUE (monitor, key)
    );
    PRAGMA application_id = {_APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


class WriteError(Failure):
    """The transaction was rolled back, and may be tried again."""


class StateInUse(Failure):
    """Another process holds the folder's lock."""


def _checksum(monitor: str, key: str, value: bytes | memoryview) -> int:
    return crc32c(value, crc32c(f"{monitor}/{key}".encode()))


class Store:
    """Holds the folder's lock until it is closed or the process ends."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        try:
            folder.mkdir(parents=True, exist_ok=True)
            if not os.access(folder, os.W_OK):
                raise Failure(f"Cannot use {folder} as state.path: this user cannot write to it.")
            self._lock = os.open(folder, os.O_RDONLY)
        except OSError as error:
            raise Failure(f"Cannot use {folder} as state.path: {error.strerror}.") from None
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            with self._reading():
                self._db = sqlite3.connect(folder / _FILE, isolation_level=None)
                self._prepare()
        except BaseException as error:
            os.close(self._lock)
            if isinstance(error, BlockingIOError):
                raise StateInUse(
                    f"The state in {folder} is in use by another prmonitor. "
                    "Stop that one, or give this one its own state.path."
                ) from None
            raise

    def damaged(self, cause: str) -> Failure:
        return Failure(
            f"The state in {self._folder} is damaged: {cause}. It was left untouched. "
            "Restore the folder from a backup, or move it away to start again from Kafka."
        )

    def monitors(self) -> list[str]:
        return [name for name in self.owners() if name >= " "]

    def owners(self) -> list[str]:
        """The monitors, and the pools and joins that they share, named with a control character."""
        with self._reading():
            names = self._db.execute("SELECT DISTINCT monitor FROM items")
            return [name for (name,) in names if name != SHARED]

    def items(self, monitor: str) -> Iterator[tuple[str, bytes]]:
        """In the order of their keys."""
        query = "SELECT rowid, key, checksum FROM items WHERE monitor = ? ORDER BY key"
        with self._reading():
            for row, key, checksum in self._db.execute(query, (monitor,)):
                with self._db.blobopen("items", "value", row, readonly=True) as blob:
                    value = blob.read()
                if checksum != _checksum(monitor, key, value):
                    raise self.damaged(f"an item of monitor {monitor!r} fails its checksum")
                yield key, value

    def read(self, monitor: str, restore: Callable[[Iterator[tuple[str, bytes]]], T]) -> T:
        try:
            return restore(self.items(monitor))
        except IncompleteState:
            raise self.damaged(f"items of monitor {monitor!r} are missing") from None

    def write(self, changes: Iterable[tuple[str, str, bytes | memoryview | None]]) -> None:
        """Set each monitor's key to the value, or delete it for None: all or nothing."""
        with self._writing():
            # Items of older formats are replaced as their monitors are saved.
            self._db.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            for monitor, key, value in changes:
                self._db.execute("DELETE FROM items WHERE monitor = ? AND key = ?", (monitor, key))
                if value is not None:
                    row = monitor, key, _checksum(monitor, key, value), value
                    self._db.execute("INSERT INTO items VALUES (?, ?, ?, ?)", row)

    def forget(self, *monitors: str) -> None:
        with self._writing():
            self._db.executemany("DELETE FROM items WHERE monitor = ?", zip(monitors))

    def close(self) -> None:
        self._db.close()
        os.close(self._lock)

    def _prepare(self) -> None:
        application, version, page_bytes, tables = self._db.execute(
            "SELECT *, (SELECT count(*) FROM sqlite_master) "
            "FROM pragma_application_id, pragma_user_version, pragma_page_size"
        ).fetchone()
        if tables and application != _APPLICATION_ID:
            raise self.damaged(f"{_FILE} belongs to another program")
        if (self._folder / _FILE).stat().st_size % page_bytes:
            raise self.damaged(f"{_FILE} is cut short")
        if tables and version > FORMAT_VERSION:
            raise Failure(
                f"The state in {self._folder} has format {version}, written by a newer prmonitor; "
                f"this one reads up to format {FORMAT_VERSION}. It was left untouched. "
                "Upgrade prmonitor, or use another state.path."
            )
        self._db.executescript(_SETTINGS if tables else _SETTINGS + _SCHEMA)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if getattr(error, "sqlite_errorname", "").startswith(_NOT_DAMAGE):
                raise Failure(f"Cannot use the state in {self._folder}: {error}.") from None
            raise self.damaged(str(error)) from None

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            with self._db:
                self._db.execute("BEGIN IMMEDIATE")
                yield
        except sqlite3.Error as error:
            raise WriteError(f"Cannot write the state in {self._folder}: {error}.") from None


_NOT_DAMAGE = ("SQLITE_CANTOPEN", "SQLITE_READONLY", "SQLITE_FULL", "SQLITE_IOERR", "SQLITE_BUSY")
