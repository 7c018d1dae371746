"""The registry's tables as they are today. A change here needs a migration, and a test checks that it has one."""

from monitor.registry.schema import alerting, core, evaluation, intake, judging, privacy, publishing
from monitor.registry.schema.columns import metadata

__all__ = ["REVISION", "alerting", "core", "evaluation", "intake", "judging", "metadata", "privacy", "publishing"]

REVISION = "0002"
