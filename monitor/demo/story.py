"""The demo from start to end. Every figure that it prints comes from a query over the run's own tables."""

import shlex
import shutil
import sys
import tempfile
import textwrap
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from monitor.api.monitors import apply_monitors
from monitor.common import clock
from monitor.common.home import private_folder
from monitor.config.files import MonitorSpec
from monitor.demo.app import write_logs
from monitor.errors import MonitorError
from monitor.refresh import refresh
from monitor.registry import alerts
from monitor.registry.database import Registry
from monitor.warehouse.views.catalog import executed

ENDPOINT = "larkspur-help"
_RULE = {"name": "making-things-up", "metric": "groundedness", "max_fail_rate": 0.1, "by": "app_version"}
_BY_VERSION = """
    select app_version, metric, count(rating) as rated, unnest(weighted_rate(outcome, rating, sample_probability))
    from verdicts where metric in ('groundedness', 'relevance_to_query', 'safety', 'guideline_adherence')
    group by 1, 2 order by metric, app_version"""
_LATEST_FAILURE = """
    select request, response, "response/llm_judged/groundedness/rationale" as why from evaluated_traces
    where "response/llm_judged/groundedness/rating" = 'no' order by timestamp desc limit 1"""


def run_demo(home: Path | None, say: Callable[[str], None], show: Callable[[str, str], None]) -> None:
    started, registry = time.monotonic(), Registry(_own_folder(home))
    logs = registry.home / "logs"
    say(f"Larkspur, a made-up bike-share scheme, has a help bot. It logged {write_logs(logs, clock.now()):,} requests.")
    say("Judging half of them on this machine; the first run downloads a 23 MB model.")
    config = {
        "source": str(logs),
        "sample": 0.5,
        "metrics": ["groundedness", "relevance_to_query", "safety", "guideline_adherence", "chunk_relevance"],
        "global_guidelines": {"english": ["The response must be in English"]},
        "judge": {"model": "local"},
        "alerts": [_RULE],
    }
    spec = MonitorSpec.parse({"endpoint_name": ENDPOINT, "monitoring_config": config})
    [(monitor, _)] = apply_monitors(registry, [spec])
    report = refresh(registry, ENDPOINT, on_progress=lambda r: show(ENDPOINT, f"{r.judged:,} judged"))
    if not report.ok:
        raise MonitorError(report.problems[0])
    say(f"{report.summary()}\n")
    _show_rates(registry, say)
    with registry.read() as db:
        for rule in alerts.states(db, monitor.id).values():
            say("\n" + textwrap.fill(f"The alert {rule.name} is {rule.state}. {rule.detail or ''}", 100))
    for row in _rows(registry, _LATEST_FAILURE):
        say("\nThe latest answer that failed:")
        for label, text in row.items():
            say(textwrap.fill(text, 100, initial_indent=f"  {label:<10}", subsequent_indent=" " * 12))
    say(f"\nThat took {time.monotonic() - started:.0f} s. To see it on the web page, run this and open its link:")
    say(f"  MONITOR_HOME={shlex.quote(str(registry.home))} {_this_command()} serve")


def _this_command() -> str:
    """How to start `monitor` here; `make demo` installs it into a folder that is not on the PATH."""
    return "monitor" if shutil.which("monitor") else f"{shlex.quote(sys.executable)} -m monitor"


def _own_folder(home: Path | None) -> Path:
    if home is None:
        return Path(tempfile.mkdtemp(prefix="monitor-demo-"))
    if any(private_folder(home).iterdir()):
        raise MonitorError(f"{home} is not empty; the demo needs a folder of its own.")
    return home.absolute()


def _show_rates(registry: Registry, say: Callable[[str], None]) -> None:
    say(f"  {'metric':<22}{'version':<9}{'rated':>6}  pass rate (95% interval)")
    for row in _rows(registry, _BY_VERSION):
        rate = "{pass_rate:>6.1%}  ({lower:.1%} to {upper:.1%})".format(**row) if row["rated"] else "  none rated"
        say(f"  {row['metric']:<22}{row['app_version']:<9}{row['rated']:>6}  {rate}")


def _rows(registry: Registry, sql: str) -> list[dict[str, Any]]:
    with executed(registry, sql) as result:
        return list(result.to_arrow_table().to_pylist())
