"""The tables still have every column, key and index of release 0.1.0.

The files in `ddl/` create that release's empty store, and are never regenerated. A later release
may add a table, an index, or a column that an INSERT of 0.1.0 can omit.
"""

import re
from pathlib import Path

import pytest
from sqlalchemy import create_mock_engine

from cronwatch.store.tables import metadata

DDL_DIRECTORY = Path(__file__).parents[1] / "data" / "format-1" / "ddl"


def compile_ddl(dialect_name):
    statements = []
    engine = create_mock_engine(
        f"{dialect_name}://", lambda element, *_: statements.append(element)
    )
    metadata.create_all(engine, checkfirst=False)
    return "".join(
        f"{str(statement.compile(dialect=engine.dialect)).strip()};\n" for statement in statements
    )


def parse_definitions(ddl):
    """Return (table name, definition) for statement column, constraint, table option and index."""
    definitions = {
        (table_name, line.strip(" \t,"))
        for table_name, body in re.findall(r"CREATE TABLE (\w+) \(\n(.*?);", ddl, re.DOTALL)
        for line in body.splitlines()
    }
    indexes = re.findall(r"(CREATE (?:UNIQUE )?INDEX \w+ ON (\w+) .*);", ddl)
    return definitions | {(table_name, statement) for statement, table_name in indexes}


def can_reject_insert(definition):
    is_required = "NOT NULL" in definition and "DEFAULT" not in definition
    return is_required or bool(re.search(r"\b(UNIQUE|CHECK|FOREIGN KEY)\b", definition))


@pytest.mark.parametrize("dialect_name", ["sqlite", "postgresql", "mysql"])
def test_tables_are_compatible_with_format_1(dialect_name):
    released = parse_definitions((DDL_DIRECTORY / f"{dialect_name}.sql").read_text())
    current = parse_definitions(compile_ddl(dialect_name))
    released_tables = {table_name for table_name, _ in released}
    assert len(released_tables) == 17
    assert released - current == set()
    assert [
        (table_name, definition)
        for table_name, definition in current - released
        if table_name in released_tables and can_reject_insert(definition)
    ] == []
