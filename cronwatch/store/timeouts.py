"""Time limits of a connection to a database server, in seconds."""

CONNECT_TIMEOUT = 5
# The test of a pooled connection. It leaves a guard time to reconnect within its own timeout.
PING_TIMEOUT = 3
# The server cancels a lock wait, so that it keeps no session for a client that has timed out.
STATEMENT_TIMEOUT = 20
# The client's limit on one call, for a server that never answers.
CALL_TIMEOUT = 25
# The server ends a transaction whose client is silent for this long, which frees its locks. It
# exceeds STATEMENT_TIMEOUT, so that suspended processes that wait for a lock never get it in turn.
IDLE_TIMEOUT = 30
# Replaces STATEMENT_TIMEOUT and CALL_TIMEOUT while a migration builds an index.
INDEX_BUILD_TIMEOUT = 300
