"""All SQL. Only `url` may be imported on a job's thread: the other modules load SQLAlchemy."""

PREFIX = "cronwatch_"
