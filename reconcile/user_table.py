"""The user's table: all the SQL that reconcile sends to their database.

Columns and values are given no type. The database then reads a value as its column needs, be that
an enum, a UUID or a number, and a version goes back exactly as it came.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from datetime import UTC, datetime
from typing import Any

import sqlalchemy as sa

from onebeat import app_database
from onebeat.errors import SettingsError
from reconcile.diff import LIVE, Row, State
from reconcile.settings import ReconcileSettings

# While a write waits, the provider's answer that it rests on grows old.
_WRITE_TIMEOUT = 5.0
_STREAMED = {"yield_per": 5000}


class UserTable:
    def __init__(
        self, url: str | None, settings: ReconcileSettings, listed_as: Callable[[str], str]
    ) -> None:
        self.words: dict[str, str] = settings.states.model_dump()
        self._url, self._name, self._listed_as = url, settings.table, listed_as
        self._scan_timeout = settings.timeout
        names = settings.columns
        schema, name = settings.schema_and_name
        used = {sa.quoted_name(one, None) for one in names.model_dump(exclude_none=True).values()}
        self._table = sa.table(name, *map(sa.column, used), schema=schema)
        self._id, self._state = self._table.c[names.id], self._table.c[names.state]
        self._version = self._table.c[names.version] if names.version else None
        self._sandbox_id = sa.cast(self._table.c[names.sandbox_id], sa.Text)
        self._word = sa.cast(self._state, sa.Text)
        self._visible: list[sa.ColumnElement[bool]] = [self._sandbox_id != ""]
        if settings.where:  # The line break ends a trailing comment.
            self._visible.append(sa.literal_column(f"({settings.where}\n)"))

    def read(self) -> list[Row]:
        """The running and paused rows that name a sandbox."""
        states = {self.words[state]: state for state in LIVE}
        version = sa.null() if self._version is None else self._version
        query = sa.select(self._id.label("row"), self._sandbox_id, self._word, version).where(
            self._state.in_([_value(word) for word in states]), *self._visible
        )
        with self._reading() as db:
            # An enum refuses a word that it lacks: now, and not when the first sandbox dies.
            db.execute(sa.select(1).where(self._state == _value(self.words["gone"])).limit(0))
            found = db.execute(query, execution_options=_STREAMED)
            rows = [
                Row(row_id, stored_id, self._listed_as(stored_id), states[word], version)
                for row_id, stored_id, word, version in found
                if word in states  # The column may compare without regard to case.
            ]
            if not rows:
                self._check_words(db)
        return rows

    def without_a_row(self, sandbox_ids: set[str]) -> set[str]:
        """Those of `sandbox_ids` that no row names, in whatever state."""
        left = set(sandbox_ids)
        if left:
            query = sa.select(self._sandbox_id).where(*self._visible)
            with self._reading(self._scan_timeout) as db:  # All of the table, which may be long.
                stored = db.scalars(query, execution_options=_STREAMED)
                left.difference_update(map(self._listed_as, stored))
        return left

    def write(self, wanted: Sequence[tuple[Row, State]]) -> list[bool]:
        """Set each row's state if the row is as it was read, and say for each whether it was."""
        with app_database.writing(self._url, _WRITE_TIMEOUT) as db:
            counts = [db.execute(self._update(row, state)).rowcount for row, state in wanted]
            if max(counts) > 1:
                raise SettingsError(f"reconcile.columns.id: is not unique in {self._name}")
        return [count == 1 for count in counts]

    def verify(self) -> None:
        """Raise unless the words are the table's own, and a write would be allowed."""
        with self._reading() as db:
            self._check_words(db)
        written = {c: c for c in (self._state, self._version) if c is not None}
        with self._explained("write"), app_database.writing(self._url, _WRITE_TIMEOUT) as db:
            db.execute(sa.update(self._table).where(sa.false()).values(written))
            db.rollback()

    def _update(self, row: Row, state: State) -> sa.Update:
        as_read = [
            self._id == _value(row.id),
            self._sandbox_id == row.stored_id,
            self._word == self.words[row.state],
            *self._visible,
        ]
        values: dict[Any, Any] = {self._state: _value(self.words[state])}
        if self._version is not None:
            as_read.append(self._version == (None if row.version is None else _value(row.version)))
            values[self._version] = _next(row.version)
        # A locked row is being changed by the user. Not waiting for it also rules out a deadlock.
        free = sa.select(self._id).where(*as_read).with_for_update(key_share=True, skip_locked=True)
        update = sa.update(self._table).values(values)
        return update.where(*as_read, self._id.in_(free.correlate(None)))

    def _check_words(self, db: sa.Connection) -> None:
        """A word in the wrong case would match no row, and every pass would find all in order."""
        used = set(db.scalars(sa.select(self._word).where(*self._visible).distinct().limit(100)))
        for state, word in self.words.items():
            alike = [one for one in used if one and one.lower() == word.lower()]
            if alike and word not in alike:
                raise SettingsError(
                    f"reconcile.states.{state}: {self._name} spells it {alike[0]!r}, not {word!r}"
                )

    @contextmanager
    def _reading(self, timeout: float = app_database.TIMEOUT) -> Iterator[sa.Connection]:
        with self._explained("read"), app_database.reading(self._url, timeout) as db:
            yield db

    @contextmanager
    def _explained(self, verb: str) -> Iterator[None]:
        try:
            yield
        except app_database.Rejected as error:
            raise SettingsError(f"reconcile: cannot {verb} {self._name}: {error}") from None


def _value(value: object) -> sa.BindParameter[Any]:
    return sa.bindparam(None, value, type_=sa.types.NullType())


def _next(version: object) -> sa.ColumnElement[Any]:
    """The version after a write, so that the user's own optimistic locking notices it."""
    if isinstance(version, int):
        return _value(version + 1)
    if isinstance(version, datetime):
        return sa.func.now()
    if isinstance(version, str) and version[10:11] in ("T", " "):  # How SQLite keeps a time.
        with suppress(ValueError):
            zone = UTC if datetime.fromisoformat(version).tzinfo else None
            return _value(datetime.now(UTC).replace(tzinfo=zone).isoformat(version[10]))
    return _value(version)
