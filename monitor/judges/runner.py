"""The way in to the judges: from tasks to results, with no storage in between."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from monitor.collector import collecting_seldom
from monitor.config.judge import LOCAL_MODEL, JudgeConfig
from monitor.errors import ConfigError, MonitorError
from monitor.judges import costs, halts
from monitor.judges.budget import Budget, SpendCap
from monitor.judges.cases import FUNCTION_MODEL, Work, rubric_version
from monitor.judges.functions import import_problems
from monitor.judges.halts import Halt
from monitor.judges.judge import Ending, Judge
from monitor.judges.model_judge import ModelJudge
from monitor.judges.on_device import OnDeviceJudge
from monitor.judges.plan import parts_for, room_for
from monitor.judges.provider import Rejections
from monitor.judges.providers import open_provider, service
from monitor.judges.run import Run
from monitor.judges.tasks import Result, Task
from monitor.metrics.verdicts import Check

__all__ = [
    "FUNCTION_MODEL",
    "Budget",
    "Halt",
    "Rejections",
    "Result",
    "SpendCap",
    "Task",
    "destination",
    "expected_cost",
    "is_free",
    "judge_traces",
    "missing_setup",
    "rubric_version",
    "setup_halt",
    "unusable_functions",
]

_LOCAL_WINDOW = 4


def judge_traces(
    config: JudgeConfig,
    tasks: Iterable[Task],
    *,
    expected: int,
    budget: Budget,
    save: Callable[[list[Result]], None],
    stop: Callable[[], bool] = lambda: False,
    rejections: Rejections | None = None,
) -> Halt | None:
    """Judge about `expected` tasks, in order, until they run out, `stop()` is true, or the Halt that is returned.

    A task that was not judged gets no Result. `tasks` and `save` each run in a thread of their own. `budget` and
    `stop` are called between network events, so they should be quick. What any of them raises, and Ctrl-C, is raised
    from here once finished results are saved. What `rejections` holds is not sent, and what the service rejects is
    added to it.
    """
    ending = Ending(stop)
    local = config.model == LOCAL_MODEL

    def open_judge() -> Judge:
        if halt := setup_halt(config):
            ending.halt_with(halt)
        if not local:
            return ModelJudge(config, open_provider(config, rejections or Rejections()), budget, ending, expected)
        try:
            return OnDeviceJudge(ending)
        except MonitorError as error:
            ending.halt_with(Halt(halts.NO_LOCAL_MODEL, str(error)))

    run = Run(config, open_judge, save, ending, _LOCAL_WINDOW if local else 2 * config.concurrency)
    # In its own thread the run is out of reach of Ctrl-C, and of any event loop that the caller is inside.
    with collecting_seldom(), ThreadPoolExecutor(1, "judge") as thread:
        try:
            thread.submit(asyncio.run, run.over(tasks)).result()
        finally:
            ending.end()
    if ending.error:
        raise ending.error
    return ending.halt


def setup_halt(config: JudgeConfig, checks: Iterable[Check] | None = None) -> Halt | None:
    """What the user must set before this judge can answer these checks, or any. It uses no network."""
    if not _calls_a_model(config, checks):
        return None
    try:
        service.Service.of(config)
    except ConfigError as error:
        return Halt(error.cause if error.cause.part else halts.BAD_SETTING, str(error))
    return Halt(halts.NO_PRICE, advice) if (advice := costs.missing_price(config)) else None


def missing_setup(config: JudgeConfig, checks: Iterable[Check] | None = None) -> str | None:
    """`setup_halt` as a sentence."""
    return halt.detail if (halt := setup_halt(config, checks)) else None


def unusable_functions(checks: Iterable[Check]) -> list[str]:
    """A sentence for each function that cannot be imported. It starts a process for each, so it takes a moment."""
    metrics = [check.custom for check in checks if check.custom and check.is_function]
    with ThreadPoolExecutor(1, "judge") as thread:
        return thread.submit(asyncio.run, import_problems(metrics)).result()


def destination(config: JudgeConfig, checks: Iterable[Check] | None = None) -> str:
    """A sentence that says where judged text goes."""
    if config.model == LOCAL_MODEL:
        return "Judged text stays on this machine."
    if not _calls_a_model(config, checks):
        return "Judged text goes only to your own functions."
    try:
        host = service.host(config)
    except ConfigError:
        host = "an address that is not set yet"
    is_unpriced = config.price is None and costs.is_free(config)
    unpriced = " Its calls count as free unless you set judge.price." if is_unpriced else ""
    return f"Judged text is sent to {config.model} at {host}.{unpriced}"


def is_free(config: JudgeConfig, checks: Iterable[Check] | None = None) -> bool:
    """Whether judging charges nothing to the budget."""
    return not _calls_a_model(config, checks) or costs.is_free(config)


def expected_cost(config: JudgeConfig, task: Task) -> float:
    """The usual cost of a task in US dollars, for planning. 0 if the judge is free or its price is unknown."""
    if costs.is_free(config):
        return 0.0
    requests = (part.request(room_for(config), thinks=False, cache="5m")[0] for part in parts_for(Work(task).case))
    return sum(costs.usual_cost(config, request) for request in requests)


def _calls_a_model(config: JudgeConfig, checks: Iterable[Check] | None) -> bool:
    return config.model != LOCAL_MODEL and (checks is None or not all(check.is_function for check in checks))
