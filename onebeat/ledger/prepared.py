"""Statements that SQLAlchemy compiles once, and the driver then runs by itself.

For the few that run for every alert: this skips about three quarters of the cost of each.
Values are not converted, so on SQLite a boolean comes back as 0 or 1.
"""

import json
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

_Values = tuple[Mapping[str, Any], ...]


class Prepared:
    def __init__(self, statement: sa.ClauseElement | Callable[[str], sa.ClauseElement]) -> None:
        """`statement` may be a function of the dialect's name."""
        self._statement = statement
        self._compiled: dict[tuple[str, ...], tuple[str, dict[str, Any]]] = {}
        self._row: Any = None

    def rows(self, db: sa.Connection, *values: Mapping[str, Any]) -> list[Any]:
        """The rows that it gives for each of `values`, as named tuples."""
        driver, sql, values = self._bind(db, values)
        if db.dialect.name == "postgresql":
            cursor, found = driver.fetch_after_deferred(sql, values)
        else:
            cursor = driver.cursor()
            found = [row for each in values for row in cursor.execute(sql, each).fetchall()]
        if self._row is None:
            names = [column[0] for column in cursor.description]
            self._row = namedtuple("Row", names, rename=True)  # type: ignore[misc]
        return list(map(self._row._make, found))

    def run(self, db: sa.Connection, *values: Mapping[str, Any]) -> None:
        """Run it once for each of `values`, which all have the same keys, in a transaction.

        On PostgreSQL it goes with the next statement, or just before the commit, and fails there.
        """
        if values:
            driver, sql, values = self._bind(db, values)
            (driver.defer if db.dialect.name == "postgresql" else driver.executemany)(sql, values)

    def _bind(self, db: sa.Connection, values: _Values) -> tuple[Any, str, _Values]:
        shape = (db.dialect.name, *values[0])
        if shape not in self._compiled:
            self._compiled[shape] = self._compile(db.dialect, values[0])
        sql, constants = self._compiled[shape]
        if constants:
            values = tuple({**constants, **each} for each in values)
        return db.connection.driver_connection, sql, values

    def _compile(
        self, dialect: sa.Dialect, values: Mapping[str, Any]
    ) -> tuple[str, dict[str, Any]]:
        statement = self._statement
        if not isinstance(statement, sa.ClauseElement):
            statement = statement(dialect.name)
        compiled: Any = statement.compile(dialect=dialect, column_keys=list(values))
        state = compiled.construct_expanded_state(values)  # Spells out an IN with a fixed list.
        return state.statement, {k: v for k, v in state.parameters.items() if k not in values}


class among(FunctionElement[Any]):
    """`column IN` a list of any length, which is bound to `name` as `listed(values)`."""

    inherit_cache = True

    def __init__(self, column: sa.ColumnElement[Any], name: str) -> None:
        super().__init__(column, sa.bindparam(name))


def listed(values: Sequence[str] | Sequence[int]) -> str:
    return json.dumps(values)


@compiles(among)
def _among(element: among, compiler: Any, **options: Any) -> str:
    column, values = (compiler.process(part, **options) for part in element.clauses)
    if compiler.dialect.name == "sqlite":
        return f"{column} IN (SELECT value FROM json_each({values}))"
    kind = "bigint" if isinstance(element.clauses.clauses[0].type, sa.Integer) else "text"
    return f"{column} = ANY(ARRAY(SELECT json_array_elements_text({values}::json)::{kind}))"
