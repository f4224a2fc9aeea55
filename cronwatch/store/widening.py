"""Removes a text column's length limit where valid text can exceed it."""

from typing import Any, NamedTuple

from sqlalchemy import Column, Connection, inspect
from sqlalchemy.dialects import mysql


class Widening(NamedTuple):
    """MySQL's TEXT holds 64 KB. PostgreSQL's VARCHAR counts bytes or escapes, except in UTF-8."""

    dialect: str
    column: Column[Any]


def widen_column(connection: Connection, widening: Widening) -> None:
    if connection.dialect.name != widening.dialect or (
        widening.dialect == "postgresql"
        and connection.exec_driver_sql("SHOW server_encoding").scalar() == "UTF8"
    ):
        return
    table, name = widening.column.table.name, widening.column.name
    types = {column["name"]: column["type"] for column in inspect(connection).get_columns(table)}
    if widening.dialect == "mysql" and not isinstance(types[name], mysql.LONGTEXT):
        # A weaker lock would have to be upgraded to finish, which fails on a busy table.
        nullability = "NULL" if widening.column.nullable else "NOT NULL"
        connection.exec_driver_sql(
            f"ALTER TABLE {table} MODIFY {name} LONGTEXT {nullability}, LOCK=EXCLUSIVE"
        )
    elif getattr(types[name], "length", None):  # rewrites neither the table nor its indexes
        connection.exec_driver_sql(f"ALTER TABLE {table} ALTER {name} TYPE TEXT")
