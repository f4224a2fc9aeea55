"""Records runs to the journal on the job's thread, without database or network access."""
