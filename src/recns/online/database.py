"""The event store's SQLite or PostgreSQL database: tables, connections and timeouts."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import Any

import sqlalchemy as sql

from recns.errors import RecnsError
from recns.io import PathLike
from recns.io.atomic import PRIVATE_MODE

TIMEOUT_SECONDS = 4
CHECKPOINT_TIMEOUT_MS = 10
"""A checkpoint blocks writers while it waits for readers, so it waits only this long."""
SQLITE_PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"

SCHEMA = sql.MetaData()
HEAD = sql.Table(
    "recns_head",
    SCHEMA,
    sql.Column("id", sql.Integer, primary_key=True),
    sql.Column("name", sql.Text, nullable=False),
    sql.Column("last", sql.BigInteger, nullable=False),
)
RECORDS = sql.Table(
    "recns_journal",
    SCHEMA,
    sql.Column("number", sql.BigInteger().with_variant(sql.Integer, "sqlite"), primary_key=True),
    sql.Column("kind", sql.Text, nullable=False),
    sql.Column("received", sql.Double, nullable=False),
    sql.Column("key", sql.Text, index=True),
    sql.Column("body", sql.Text, nullable=False),
    sql.Index("recns_journal_kinds", "kind", "number"),
)
METADATA = sql.Table(
    "recns_metadata",
    SCHEMA,
    sql.Column("name", sql.Text, primary_key=True),
    sql.Column("value", sql.Text, nullable=False),
)
"""Store format 1 lacks this table."""


class EventStoreUnavailableError(RecnsError):
    """The store is unreachable or not writable."""


class Database:
    def __init__(self, location: PathLike) -> None:
        """`location` is a postgresql:// or sqlite:/// URL, or the path of a SQLite file."""
        self.url = _parse_url(str(location))
        self.file = Path(self.url.database or "") if self.url.drivername == "sqlite" else None
        self._has_schema = self._is_replaced = False
        self._inode = self._file_size = 0

    def __str__(self) -> str:
        return str(self.file or self.url.set(drivername="postgresql", query={}))

    @contextmanager
    def connect(self) -> Iterator[sql.Connection]:
        try:
            if not self._has_schema:
                self._migrate_schema()
            self._check_file()
            with self._engine.connect() as connection:
                yield connection
            self._check_file()
        except (sql.exc.SQLAlchemyError, OSError) as error:
            cause = str(getattr(error, "orig", error)).strip().splitlines()[0]
            raise EventStoreUnavailableError(f"Cannot use event store {self}: {cause}") from None

    def checkpoint(self) -> bool:
        """Move SQLite's write-ahead log into its file. Return False if a reader prevents it."""
        if not self.file:
            return True
        with self.connect() as connection:
            return _truncate_log(connection)

    def close(self) -> None:
        """Close all connections, as a fork requires. The next call reconnects."""
        self._engine.dispose()

    def _check_file(self) -> None:
        """SQLite would keep writing to a deleted or replaced file. Its own file never shrinks."""
        if self.file and not self._is_replaced:
            min_size, inode, size = self._file_size, -1, 0
            with suppress(FileNotFoundError):
                status = self.file.stat()
                inode, size = status.st_ino, status.st_size
            is_moved = self._inode not in (0, inode)
            self._is_replaced = is_moved or size < min_size
            self._inode, self._file_size = inode, size
            if is_moved and self._engine.pool.checkedin():  # type: ignore[attr-defined]
                with self._engine.connect() as connection:
                    _truncate_log(connection)  # or the old file's log would corrupt the new file
        if self._is_replaced:
            raise OSError("its file was replaced or deleted while in use. Restart the server.")

    def _migrate_schema(self) -> None:
        if self.file and not self.file.exists():
            self.file.touch(PRIVATE_MODE)
        with self._engine.begin() as connection:
            if not sql.inspect(connection).has_table(METADATA.name):
                # The lock lets only one of several concurrent processes create the tables.
                lock = "BEGIN IMMEDIATE" if self.file else "SELECT pg_advisory_xact_lock(7261)"
                connection.exec_driver_sql(lock)
                SCHEMA.create_all(connection)
                if not connection.execute(HEAD.select()).first():
                    connection.execute(HEAD.insert(), {"name": uuid.uuid4().hex, "last": 0})
                # Format 1 kept the retry keys of purged records, whose bodies end in padding.
                connection.execute(RECORDS.update().where(RECORDS.c.body.like("% ")), {"key": None})
        self._has_schema = True

    @cached_property
    def _engine(self) -> sql.Engine:
        if self.file:
            engine = sql.create_engine(self.url, connect_args={"timeout": TIMEOUT_SECONDS})
            sql.event.listen(engine, "connect", lambda db, _: db.executescript(SQLITE_PRAGMAS))
            return engine
        timeouts = {"connect_timeout": TIMEOUT_SECONDS, "tcp_user_timeout": 1000 * TIMEOUT_SECONDS}
        arguments = timeouts | dict(self.url.query)
        try:
            engine = sql.create_engine(
                self.url, connect_args=arguments, isolation_level="READ COMMITTED"
            )
        except ModuleNotFoundError:
            raise RecnsError(
                "PostgreSQL needs psycopg. In the recns directory, run: pip install '.[postgres]'"
            ) from None
        sql.event.listen(engine, "connect", _set_lock_timeout)
        return engine


def reserve_positions(connection: sql.Connection, row_count: int) -> int:
    """Writers lock the head row, so records become visible in the order of their positions."""
    if connection.dialect.name == "postgresql":
        connection.exec_driver_sql(f"SET LOCAL statement_timeout = {1000 * TIMEOUT_SECONDS:.0f}")
    update = HEAD.update().values(last=HEAD.c.last + row_count).returning(HEAD.c.last)
    return connection.execute(update).scalar_one()


def _set_lock_timeout(driver_connection: Any, _: object) -> None:
    driver_connection.execute(f"SET lock_timeout = {1000 * TIMEOUT_SECONDS:.0f}")
    driver_connection.commit()


def _truncate_log(connection: sql.Connection) -> bool:
    connection.exec_driver_sql(f"PRAGMA busy_timeout = {CHECKPOINT_TIMEOUT_MS}")
    try:
        return not connection.exec_driver_sql("PRAGMA wal_checkpoint(TRUNCATE)").scalar()
    finally:
        connection.exec_driver_sql(f"PRAGMA busy_timeout = {1000 * TIMEOUT_SECONDS:.0f}")


def _parse_url(location: str) -> sql.URL:
    if not re.match(r"[\w+]+://", location):
        return sql.URL.create("sqlite", database=str(Path(location).expanduser()))
    with suppress(sql.exc.ArgumentError, ValueError):
        url = sql.make_url(location)
        if url.drivername == "sqlite" and url.database not in (None, "", ":memory:"):
            return url
        if url.drivername in ("postgres", "postgresql", "postgresql+psycopg"):
            return url.set(drivername="postgresql+psycopg")
    raise RecnsError("Give the event store as postgresql://USER@HOST:PORT/DATABASE or a file path.")
