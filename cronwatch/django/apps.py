from django.apps import AppConfig

from cronwatch.django import load_settings


class CronwatchConfig(AppConfig):  # type: ignore[misc]
    name = "cronwatch.django"
    label = "cronwatch"

    def ready(self) -> None:
        """Fail at startup on an invalid CRONWATCH setting. The client is created on first use."""
        load_settings()
