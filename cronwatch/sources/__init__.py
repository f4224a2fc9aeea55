"""Schedulers outside Python: crontab files and pg_cron."""
