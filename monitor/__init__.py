"""Judges a sample of a gen-AI app's requests on a schedule, and alerts when quality drops."""

from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING

# The public names, by module. Each is imported on first use: an application that only traces must not pay for the
# database engines, and may not have them.
_PUBLIC = {
    "api.alerts": "replay_alert",
    "api.backfill": "backfill_monitor cancel_backfill",
    "api.datasets": "add_to_dataset delete_dataset export_dataset get_dataset list_datasets",
    "api.evaluation": "compare delete_evaluation evaluate get_evaluation list_evaluations",
    "api.feedback": "add_feedback",
    "api.forget": "forget",
    "api.monitors": "Monitor create_monitor delete_monitor get_monitor list_monitors pause_monitor refresh_monitor "
    "resume_monitor update_monitor",
    "api.preview": "preview",
    "api.queries": "connect query",
    "errors": "ConfigError MonitorError MonitorExistsError MonitorNotFoundError QueryError StorageError",
    "evaluation.comparison": "Comparison",
    "evaluation.result": "Evaluation",
    "report": "RefreshReport",
}
_MODULE_OF = {name: module for module, names in _PUBLIC.items() for name in names.split()}

if TYPE_CHECKING:  # the same names, for editors and type checkers
    from monitor.api.alerts import replay_alert as replay_alert
    from monitor.api.backfill import backfill_monitor as backfill_monitor
    from monitor.api.backfill import cancel_backfill as cancel_backfill
    from monitor.api.datasets import add_to_dataset as add_to_dataset
    from monitor.api.datasets import delete_dataset as delete_dataset
    from monitor.api.datasets import export_dataset as export_dataset
    from monitor.api.datasets import get_dataset as get_dataset
    from monitor.api.datasets import list_datasets as list_datasets
    from monitor.api.evaluation import compare as compare
    from monitor.api.evaluation import delete_evaluation as delete_evaluation
    from monitor.api.evaluation import evaluate as evaluate
    from monitor.api.evaluation import get_evaluation as get_evaluation
    from monitor.api.evaluation import list_evaluations as list_evaluations
    from monitor.api.feedback import add_feedback as add_feedback
    from monitor.api.forget import forget as forget
    from monitor.api.monitors import Monitor as Monitor
    from monitor.api.monitors import create_monitor as create_monitor
    from monitor.api.monitors import delete_monitor as delete_monitor
    from monitor.api.monitors import get_monitor as get_monitor
    from monitor.api.monitors import list_monitors as list_monitors
    from monitor.api.monitors import pause_monitor as pause_monitor
    from monitor.api.monitors import refresh_monitor as refresh_monitor
    from monitor.api.monitors import resume_monitor as resume_monitor
    from monitor.api.monitors import update_monitor as update_monitor
    from monitor.api.preview import preview as preview
    from monitor.api.queries import connect as connect
    from monitor.api.queries import query as query
    from monitor.errors import ConfigError as ConfigError
    from monitor.errors import MonitorError as MonitorError
    from monitor.errors import MonitorExistsError as MonitorExistsError
    from monitor.errors import MonitorNotFoundError as MonitorNotFoundError
    from monitor.errors import QueryError as QueryError
    from monitor.errors import StorageError as StorageError
    from monitor.evaluation.comparison import Comparison as Comparison
    from monitor.evaluation.result import Evaluation as Evaluation
    from monitor.report import RefreshReport as RefreshReport
else:
    __all__ = sorted(_MODULE_OF)

    def __getattr__(name: str) -> object:
        if name == "tracing":
            return import_module("monitor.tracing")
        if name not in _MODULE_OF:
            raise AttributeError(f"module 'monitor' has no attribute {name!r}")
        return getattr(_import(_MODULE_OF[name], f"monitor.{name}"), name)

    def __dir__() -> list[str]:
        return __all__


def _import(module: str, wanted: str) -> ModuleType:
    """Import a module that only the full package may have. `wanted` is what the user asked for."""
    if not find_spec(f"monitor.{module.partition('.')[0]}"):
        raise ImportError(f"{wanted} is not part of agent-monitor-tracer. Install agent-monitor, the full package.")
    return import_module(f"monitor.{module}")
