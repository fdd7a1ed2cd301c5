"""The database of trials and winners. docs/formats.md describes it."""

import contextlib
import json
import sqlite3
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from treadle._core import ArgumentError

VERSION = 1
_APPLICATION = int.from_bytes(b"TRDL")
_KEY = "program TEXT NOT NULL, target TEXT NOT NULL, device TEXT NOT NULL"
_TABLES = {
    "trials": f"""{_KEY}, example TEXT NOT NULL, code TEXT NOT NULL, recipe TEXT NOT NULL, outcome TEXT NOT NULL,
        seconds REAL, reason TEXT NOT NULL, recorded REAL NOT NULL,
        PRIMARY KEY (program, target, device, example, code)""",
    "winners": f"""{_KEY}, sizes TEXT NOT NULL, code TEXT NOT NULL, recipe TEXT NOT NULL, seconds REAL NOT NULL,
        default_seconds REAL NOT NULL, recorded REAL NOT NULL, PRIMARY KEY (program, target, device)""",
}

Recipe = dict[str, Any]
"""`{"choices": ...}` for the rules, or `{"trace": ...}`."""


class Key(NamedTuple):
    program: str
    target: str
    device: str


class Result(NamedTuple):
    recipe: Recipe
    outcome: str
    seconds: float | None
    reason: str


class Winner(NamedTuple):
    sizes: dict[str, int]
    code: str
    recipe: Recipe
    seconds: float
    default_seconds: float


class Records:
    """Each change is a transaction of its own. What goes wrong raises ArgumentError, and changes nothing."""

    def __init__(self, path: str | None, *, may_create: bool, patience: float = 60) -> None:
        """With no path, they are kept in memory."""
        self._path = path
        with self._explained():
            if path and may_create:
                Path(path).parent.mkdir(parents=True, exist_ok=True)
            # Even a reader may have to undo what a killed writer began. A read-only file still opens.
            uri = f"{Path(path).absolute().as_uri()}?mode={'rwc' if may_create else 'rw'}" if path else ":memory:"
            self._database = sqlite3.connect(uri, timeout=patience, isolation_level=None, uri=True)
        try:
            self._open(may_create)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._database.close()

    def results(self, key: Key, example: str) -> dict[str, Result]:
        """By the hash of the scheduled program."""
        query = """SELECT code, recipe, outcome, seconds, reason FROM trials
            WHERE (program, target, device, example) = (?, ?, ?, ?)"""
        with self._explained():
            rows = self._rows("trials", query, *key, example)
            return {
                code: Result(json.loads(recipe), outcome, float(seconds) if outcome == "timed" else None, reason)
                for code, recipe, outcome, seconds, reason in rows
            }

    def add_result(self, key: Key, example: str, code: str, result: Result) -> None:
        self._replace("trials", (*key, example, code, json.dumps(result.recipe), *result[1:], time.time()))

    def has_winner(self, program: str) -> bool:
        with self._explained():
            return bool(self._rows("winners", "SELECT 1 FROM winners WHERE program = ? LIMIT 1", program))

    def winner(self, key: Key) -> Winner | None:
        """With no device in the key, the latest of any real one."""
        query = """SELECT sizes, code, recipe, seconds, default_seconds FROM winners WHERE (program, target) = (?, ?)
            AND (device = ? OR ? = '' AND device != 'simulated') ORDER BY recorded DESC LIMIT 1"""
        with self._explained():
            for sizes, code, recipe, *times in self._rows("winners", query, *key, key.device):
                return Winner(json.loads(sizes), code, json.loads(recipe), *times)
        return None

    def set_winner(self, key: Key, winner: Winner) -> None:
        sizes, code, recipe, *times = winner
        self._replace("winners", (*key, json.dumps(sizes), code, json.dumps(recipe), *times, time.time()))

    def merge(self, others: list["Records"]) -> int:
        """Of two rows with one key, the later stays. Returns how many were taken."""
        incoming = [(table, other._all(table)) for other in others for table in _TABLES]
        before = self._database.total_changes
        with self._transaction("IMMEDIATE"):
            for table, rows in incoming:
                columns = self._database.execute(f"PRAGMA table_info({table})").fetchall()
                changes = ", ".join(f"{name} = excluded.{name}" for _, name, *_ in columns)
                statement = f"""INSERT INTO {table} VALUES ({", ".join("?" * len(columns))})
                    ON CONFLICT DO UPDATE SET {changes} WHERE excluded.recorded > recorded"""
                self._database.executemany(statement, rows)
        return self._database.total_changes - before

    def _open(self, may_create: bool) -> None:
        with self._transaction("IMMEDIATE" if may_create else "DEFERRED"):
            (application,), (version,), (tables,) = (
                self._database.execute(query).fetchone()
                for query in ("PRAGMA application_id", "PRAGMA user_version", "SELECT count(*) FROM sqlite_master")
            )
            is_blank = (application, version, tables) == (0, 0, 0)
            if not is_blank and application != _APPLICATION:
                raise ValueError("it is a database of something else")
            if version > VERSION:
                raise ArgumentError(
                    f"the tuning records in {self._path} have version {version}, and this treadle reads {VERSION}\n"
                    "help: upgrade treadle, or name another file in TREADLE_RECORDS"
                )
            self._tables = _TABLES if may_create or not is_blank else {}
            for table in () if is_blank else _TABLES:
                self._database.execute(f"SELECT 1 FROM {table} LIMIT 0")  # now, and not after a search
            if is_blank and may_create:
                self._database.execute(f"PRAGMA application_id = {_APPLICATION}")
                self._database.execute(f"PRAGMA user_version = {VERSION}")
                for table, columns in _TABLES.items():
                    self._database.execute(f"CREATE TABLE {table} ({columns})")

    def _rows(self, table: str, query: str, *values: object) -> list[Any]:
        return self._database.execute(query, values).fetchall() if table in self._tables else []

    def _all(self, table: str) -> list[Any]:
        with self._explained():
            return self._rows(table, f"SELECT * FROM {table}")

    def _replace(self, table: str, row: tuple[object, ...]) -> None:
        with self._explained():
            self._database.execute(f"REPLACE INTO {table} VALUES ({', '.join('?' * len(row))})", row)

    @contextlib.contextmanager
    def _transaction(self, kind: str) -> Iterator[None]:
        with self._explained(), self._database:
            self._database.execute(f"BEGIN {kind}")
            yield

    @contextlib.contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except ArgumentError:
            raise
        except (sqlite3.Error, OSError, ValueError, TypeError) as error:
            raise ArgumentError(
                f"the tuning records in {self._path} cannot be used: {error}\n"
                "help: if the file is damaged, move it away. TREADLE_RECORDS names another, and 0 means none"
            ) from None
