"""The way in to the judges: from tasks to results, with no storage in between."""

import asyncio
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor

from monitor.config.judge import LOCAL_MODEL, JudgeConfig
from monitor.errors import ConfigError
from monitor.judges import claude_settings
from monitor.judges.applicability import why_not_applicable
from monitor.judges.budget import Budget, SpendCap
from monitor.judges.judge import Ending, Judge
from monitor.judges.model_judge import ModelJudge
from monitor.judges.on_device import OnDeviceJudge
from monitor.judges.plan import parts_for, usual_cost
from monitor.judges.run import Run
from monitor.judges.tasks import Halt, Result, Task
from monitor.pricing import token_cost

__all__ = [
    "Budget",
    "Halt",
    "Result",
    "SpendCap",
    "Task",
    "destination",
    "expected_cost",
    "judge_traces",
    "missing_setup",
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
) -> Halt | None:
    """Judge about `expected` tasks, in order, until they run out, `stop()` is true, or the Halt that is returned.

    A task that was not judged gets no Result. `tasks` and `save` each run in a thread of their own. `budget` and
    `stop` are called between network events, so they should be quick. What any of them raises, and Ctrl-C, is raised
    from here once finished results are saved.
    """
    if problem := missing_setup(config):
        return Halt("setup", problem)
    ending = Ending(stop)
    local = config.model == LOCAL_MODEL

    def open_judge() -> Judge:
        if local:
            return OnDeviceJudge(ending)
        from monitor.judges.claude import Claude

        return ModelJudge(config, Claude(config), budget, ending, expected)

    run = Run(config.model, open_judge, save, ending, _LOCAL_WINDOW if local else 2 * config.concurrency)
    # In its own thread the run is out of reach of Ctrl-C, and of any event loop that the caller is inside.
    with ThreadPoolExecutor(1, "judge") as thread:
        try:
            thread.submit(asyncio.run, run.over(tasks)).result()
        finally:
            ending.end()
    if ending.error:
        raise ending.error
    return ending.halt


def missing_setup(config: JudgeConfig) -> str | None:
    """What the user must set before this judge can work. It uses no network."""
    if config.model == LOCAL_MODEL:
        return None
    try:
        claude_settings.credential()
        claude_settings.base_url(config)
    except ConfigError as error:
        return str(error)
    if token_cost(config.model, 1, 1, price=config.price) is None:
        return (
            f"No price is known for {config.model!r}; check the name, "
            "or set judge.price to {input: ..., output: ...} in US dollars per million tokens."
        )
    return None


def destination(config: JudgeConfig) -> str:
    """A sentence that says where judged text goes."""
    if config.model == LOCAL_MODEL:
        return "Judged text stays on this machine."
    try:
        host = claude_settings.host(config)
    except ConfigError:
        host = "an address that is not set yet"
    return f"Judged text is sent to {config.model} at {host}."


def expected_cost(config: JudgeConfig, task: Task) -> float:
    """The usual cost of a task in US dollars, for planning. 0 if the judge is local or its price is unknown."""
    if config.model == LOCAL_MODEL:
        return 0.0
    checks = [check for check in task.checks if why_not_applicable(task.trace, check) is None]
    thinks = claude_settings.thinks_by_default(config.model) and not claude_settings.can_stop_thinking(config.model)
    return sum(usual_cost(config, part, thinks=thinks) for part in parts_for(task.trace, checks))
