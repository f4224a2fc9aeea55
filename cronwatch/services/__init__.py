"""Operations on one database. No threads, no journal files and no recorder."""
