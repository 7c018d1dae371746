"""Judges a sample of a gen-AI app's requests on a schedule, and alerts when quality drops."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from monitor.errors import (
    ConfigError,
    MonitorError,
    MonitorExistsError,
    MonitorNotFoundError,
    QueryError,
    StorageError,
)

if TYPE_CHECKING:
    from monitor.api.alerts import replay_alert
    from monitor.api.backfill import backfill_monitor, cancel_backfill
    from monitor.api.datasets import add_to_dataset, delete_dataset, export_dataset, get_dataset, list_datasets
    from monitor.api.evaluation import compare, delete_evaluation, evaluate, get_evaluation, list_evaluations
    from monitor.api.feedback import add_feedback
    from monitor.api.forget import forget
    from monitor.api.monitors import (
        Monitor,
        create_monitor,
        delete_monitor,
        get_monitor,
        list_monitors,
        pause_monitor,
        resume_monitor,
        update_monitor,
    )
    from monitor.api.preview import preview
    from monitor.api.queries import connect, query
    from monitor.api.runs import refresh_monitor
    from monitor.evaluation.comparison import Comparison
    from monitor.evaluation.result import Evaluation
    from monitor.report import RefreshReport

# Loaded on first use: an application that only traces must not pay for the database engines.
_MODULE_OF = {
    "backfill_monitor": "api.backfill",
    "cancel_backfill": "api.backfill",
    "add_feedback": "api.feedback",
    "forget": "api.forget",
    "Monitor": "api.monitors",
    "create_monitor": "api.monitors",
    "delete_monitor": "api.monitors",
    "get_monitor": "api.monitors",
    "list_monitors": "api.monitors",
    "pause_monitor": "api.monitors",
    "resume_monitor": "api.monitors",
    "update_monitor": "api.monitors",
    "replay_alert": "api.alerts",
    "evaluate": "api.evaluation",
    "compare": "api.evaluation",
    "delete_evaluation": "api.evaluation",
    "get_evaluation": "api.evaluation",
    "list_evaluations": "api.evaluation",
    "add_to_dataset": "api.datasets",
    "delete_dataset": "api.datasets",
    "export_dataset": "api.datasets",
    "get_dataset": "api.datasets",
    "list_datasets": "api.datasets",
    "Evaluation": "evaluation.result",
    "Comparison": "evaluation.comparison",
    "preview": "api.preview",
    "connect": "api.queries",
    "query": "api.queries",
    "refresh_monitor": "api.runs",
    "RefreshReport": "report",
}

__all__ = [
    "Comparison",
    "ConfigError",
    "Evaluation",
    "Monitor",
    "MonitorError",
    "MonitorExistsError",
    "MonitorNotFoundError",
    "QueryError",
    "RefreshReport",
    "StorageError",
    "add_feedback",
    "add_to_dataset",
    "backfill_monitor",
    "cancel_backfill",
    "compare",
    "connect",
    "create_monitor",
    "delete_dataset",
    "delete_evaluation",
    "delete_monitor",
    "evaluate",
    "export_dataset",
    "forget",
    "get_dataset",
    "get_evaluation",
    "get_monitor",
    "list_datasets",
    "list_evaluations",
    "list_monitors",
    "pause_monitor",
    "preview",
    "query",
    "refresh_monitor",
    "replay_alert",
    "resume_monitor",
    "update_monitor",
]


def __getattr__(name: str) -> Any:
    if name == "tracing":
        return import_module("monitor.tracing")
    if name not in _MODULE_OF:
        raise AttributeError(f"module 'monitor' has no attribute {name!r}")
    return getattr(import_module(f"monitor.{_MODULE_OF[name]}"), name)


def __dir__() -> list[str]:
    return __all__
