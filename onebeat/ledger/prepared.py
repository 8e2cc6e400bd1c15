"""Statements that SQLAlchemy compiles once, and the driver then runs by itself.

For the few that run for every alert: this skips about three quarters of the cost of each.
Values are not converted, so on SQLite a boolean comes back as 0 or 1.
"""

import json
from collections import namedtuple
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from operator import itemgetter
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

Values = Sequence[Mapping[str, Any]]


class Compiled:
    """A statement for one database and one set of names. Its other values are written into it."""

    def __init__(self, statement: Any, database: str, names: Sequence[str]) -> None:
        dialect = _dialect(database)
        compiled = statement.compile(dialect=dialect, column_keys=list(names))
        # This spells out an IN with a fixed list.
        state = compiled.construct_expanded_state(dict.fromkeys(names))
        given = [name for name in names if f"%({name})s" in state.statement]
        # A planner uses a partial index only if it can see the values in the query.
        fixed = {name: _literal(value, dialect) for name, value in state.parameters.items()}
        sql = state.statement % (fixed | {name: f"\0{name}\0" for name in given})
        if database == "postgresql":
            sql = sql.replace("{", "{{").replace("}", "}}")
        for n, name in enumerate(given):
            sql = sql.replace(f"\0{name}\0", f"?{n + 1}" if database == "sqlite" else f"{{{n}}}")
        self.sql: str = sql
        """For SQLite, with numbered parameters. For PostgreSQL, a template for `str.format`."""
        self.arguments: Callable[[Mapping[str, Any]], Sequence[Any]] = (
            itemgetter(*given) if len(given) > 1 else lambda values: [values[n] for n in given]
        )
        row: Any = namedtuple("Row", statement.exported_columns.keys(), rename=True)  # type: ignore[misc]
        self.make_row: Callable[[Sequence[Any]], Any] = row._make


class Prepared:
    def __init__(self, statement: sa.ClauseElement | Callable[[str], sa.ClauseElement]) -> None:
        """`statement` may be a function of the dialect's name."""
        self._statement = statement
        self._compiled: dict[tuple[str, ...], Compiled] = {}

    def rows(self, db: sa.Connection, *values: Mapping[str, Any]) -> list[Any]:
        """The rows that it gives for each of `values`, as named tuples."""
        driver, compiled = self._bind(db, values[0])
        if db.dialect.name == "postgresql":
            return cast(list[Any], driver.fetch(compiled, values))
        results = (driver.execute(compiled.sql, compiled.arguments(each)) for each in values)
        return [compiled.make_row(row) for result in results for row in result]

    def run(self, db: sa.Connection, *values: Mapping[str, Any]) -> None:
        """Run it once for each of `values`, which all have the same keys, in a transaction.

        On PostgreSQL it goes with the next statement or with the commit, and fails there.
        """
        if values:
            driver, compiled = self._bind(db, values[0])
            if db.dialect.name == "postgresql":
                driver.defer(compiled, values)
            else:
                driver.executemany(compiled.sql, map(compiled.arguments, values))

    def _bind(self, db: sa.Connection, values: Mapping[str, Any]) -> tuple[Any, Compiled]:
        shape = (database := db.dialect.name, *values)
        if not (compiled := self._compiled.get(shape)):
            statement = self._statement
            if not isinstance(statement, sa.ClauseElement):
                statement = statement(database)
            compiled = self._compiled[shape] = Compiled(statement, database, list(values))
        return db.connection.driver_connection, compiled


@cache
def _dialect(database: str) -> sa.Dialect:
    """With no driver, since psycopg's puts a cast on each value, which the server must parse."""
    if database == "sqlite":
        from sqlalchemy.dialects.sqlite.base import SQLiteDialect

        return SQLiteDialect(paramstyle="pyformat")
    from sqlalchemy.dialects.postgresql.base import PGDialect

    return PGDialect(paramstyle="pyformat")  # type: ignore[no-untyped-call]


def _literal(value: object, dialect: sa.Dialect) -> str:
    compiled = sa.literal(value).compile(dialect=dialect, compile_kwargs={"literal_binds": True})
    return str(compiled).replace("%%", "%")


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
