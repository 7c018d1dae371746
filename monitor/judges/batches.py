"""Judging by Message Batch, at half price, with no storage in between.

The caller records `prepare(...).intent` and which tasks it covers, calls `submit`, and records the batch's id. Any
later process can then `poll` and `collect`; if the id was never recorded, `find_submitted` recovers it.
"""

import hashlib
import secrets
import time
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, replace
from itertools import islice
from typing import TYPE_CHECKING, Any, Generic, Literal

from pydantic import BaseModel, Field

from monitor.config.judge import CustomMetric, JudgeConfig
from monitor.judges.base import Rejections, SpendCap, Tag, Task, TaskResult
from monitor.judges.halts import BAD_SETTING, OUTAGE, Halt
from monitor.judges.llm.answers import AnswerSheet, NoAnswerError
from monitor.judges.llm.budget import cost_of, most_it_can_cost
from monitor.judges.llm.prompt import CacheTime, Call, Prompt, Transcript, plan_calls
from monitor.judges.llm.providers import BatchError, CallError, Completion
from monitor.judges.llm.providers.service import readable_characters, usually_thinks
from monitor.judges.panel import divide, judge_for, setup_halt
from monitor.judges.runner import judge_traces
from monitor.metrics.verdicts import Check

if TYPE_CHECKING:
    from monitor.judges.llm.providers.claude_batches import BatchService

DISCOUNT = 0.5
MOST_REQUESTS = 10_000  # both well under the service's limits, to bound memory
MOST_BYTES = 64 * 2**20
SUBMIT_WITHIN_SECONDS = 300.0  # of preparing
SETTLE_SECONDS = 600.0  # after preparing, by when a batch that was created is listed
CACHE_TIME: CacheTime = "1h"  # a batch's requests are answered over more than five minutes
_CLOCK_ERROR_SECONDS = 86_400.0
_PASSING_ERRORS = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")


class Intent(BaseModel, frozen=True):
    """The stored record of a batch: all that a later process needs but its tasks. It holds no judged text."""

    judge: JudgeConfig  # as it was then, so that a later edit does not strand the batch
    mark: str  # begins every custom_id
    prepared_at: float  # seconds since the epoch
    request_count: int
    most_usd: float
    check_sets: list[tuple[Check, ...]]  # a request holds all of a task's checks, so they are needed to recognise it
    rejections: Rejections = Field(default_factory=Rejections)  # what its requests left out


Intent.model_rebuild(_types_namespace={"CustomMetric": CustomMetric})  # Check imports it only for type checkers


@dataclass
class Prepared(Generic[Tag]):
    """A batch that is ready to submit."""

    intent: Intent | None  # None if there is nothing to submit
    requests: list[dict[str, Any]]
    tasks: list[Task[Tag]]  # those that the batch will answer
    results: list[TaskResult[Tag]]  # of those that needed no call
    limited_by: Literal["budget", "size"] | None  # why later tasks were not taken


@dataclass
class Lookup:
    state: Literal["found", "undecided", "absent"]
    batch_id: str | None = None


@dataclass
class Collected(Generic[Tag]):
    results: list[TaskResult[Tag]]
    cost_usd: float  # of the whole batch, with the answers that no task has a use for any more


@dataclass(frozen=True, slots=True)
class _Item:
    """One request of a batch."""

    digest: str  # of all that is sent, so an answer can only ever be matched to the question that it was given for
    call: Call
    prompt: Prompt
    transcript: Transcript


def prepare(
    config: JudgeConfig,
    tasks: Iterable[Task[Tag]],
    *,
    limit_usd: float | None = None,
    stop: Callable[[], bool] = lambda: False,
    rejections: Rejections | None = None,
) -> Prepared[Tag]:
    """One batch for the first of `tasks` that fit. It uses no network. `stop` concerns only users' functions."""
    from monitor.judges.llm.providers import claude

    if halt := setup_halt(config):
        raise BatchError(halt)
    mark, rejections = secrets.token_hex(8), (rejections or Rejections()).model_copy(deep=True)
    options = claude.options_for(config.model, rejections)
    prepared = Prepared[Tag](None, [], [], [], None)
    digests: set[str] = set()
    check_sets: dict[tuple[Check, ...], None] = {}
    usd, size = 0.0, 0
    for task in tasks:
        asked = _for_the_model(config, task)
        new = {item.digest: item.prompt for item in _items(config, asked) if item.digest not in digests}
        more_usd = DISCOUNT * sum(most_it_can_cost(config, prompt) for prompt in new.values())
        size += sum(len(prompt.text.encode()) + prompt.form.size for prompt in new.values() if prompt.form)
        if limit_usd is not None and usd + more_usd > limit_usd:
            prepared.limited_by = "budget"
        elif digests and (size > MOST_BYTES or max(len(digests) + len(new), len(prepared.tasks) + 1) > MOST_REQUESTS):
            prepared.limited_by = "size"
        if prepared.limited_by:
            break
        if not asked.checks:
            prepared.results.append(TaskResult(task))
            continue
        usd += more_usd
        digests.update(new)
        check_sets[tuple(asked.checks)] = None
        prepared.tasks.append(task)
        for digest, prompt in new.items():
            parameters = claude.parameters(config.model_id, prompt, options.for_form(prompt.form))
            prepared.requests.append({"custom_id": f"{mark}-{digest}", "params": parameters})
    _add_other_verdicts(config, prepared.results, stop)
    if digests:
        facts: dict[str, Any] = {
            "judge": config,
            "mark": mark,
            "prepared_at": time.time(),
            "request_count": len(digests),
        }
        prepared.intent = Intent(**facts, most_usd=usd, check_sets=list(check_sets), rejections=rejections)
    return prepared


def submit(prepared: Prepared[Any]) -> str:
    """The batch's id. One attempt: after a BatchError with `maybe_created`, only `find_submitted` can tell."""
    assert prepared.intent
    if time.time() - prepared.intent.prepared_at > SUBMIT_WITHIN_SECONDS:  # it may have been declared absent
        raise BatchError(Halt(OUTAGE, "The batch was not submitted in time; the next run prepares it again."))
    with _service(prepared.intent) as service:
        return service.create(prepared.requests)


def find_submitted(intent: Intent, known_ids: Collection[str] = ()) -> Lookup:
    """Look for a batch whose id was not recorded. `known_ids`, those of other intents, need not be waited for.

    A batch shows only its size and age until it ends, and then its custom_ids. So one is "found" only once it has
    ended, and while one that could be ours is running the answer is "undecided".
    """
    undecided = time.time() - intent.prepared_at < SETTLE_SECONDS
    with _service(intent) as service:
        for batch in service.newest_first():
            later_by = batch.created_at.timestamp() - intent.prepared_at
            if later_by < -_CLOCK_ERROR_SECONDS:
                break
            size = sum(count for count in batch.request_counts.model_dump().values() if isinstance(count, int))
            if later_by > _CLOCK_ERROR_SECONDS or size != intent.request_count or batch.id in known_ids:
                continue
            if batch.processing_status != "ended":
                undecided = True
            elif not batch.archived_at:
                with closing(service.results(batch.id)) as results:
                    if any(line["custom_id"].startswith(f"{intent.mark}-") for line in islice(results, 1)):
                        return Lookup("found", batch.id)
    return Lookup("undecided" if undecided else "absent")


def poll(intent: Intent, batch_id: str) -> Literal["running", "ended", "gone"]:
    """A batch is "gone" once it is deleted, or its results are too old to be kept."""
    try:
        with _service(intent) as service:
            batch = service.retrieve(batch_id)
            return "gone" if batch.archived_at else "ended" if batch.processing_status == "ended" else "running"
    except BatchError as error:
        if error.status == 404:
            return "gone"
        raise


def cancel(intent: Intent, batch_id: str) -> None:
    """Items already answered are still billed, so go on to poll and collect."""
    if poll(intent, batch_id) == "running":
        with _service(intent) as service:
            service.cancel(batch_id)


def collect(
    intent: Intent,
    batch_id: str,
    tasks: Iterable[Task[Tag]],
    *,
    stop: Callable[[], bool] = lambda: False,
    rejections: Rejections | None = None,
) -> Collected[Tag]:
    """The results of a batch that has ended. A task that expired, was cancelled or has changed since gets none.

    Nor does one whose schema or option was rejected. That is added to `rejections`, for the next batch to leave out.
    """
    from monitor.judges.llm.providers.claude import options_for

    config, results = intent.judge, []
    as_sent, from_now = (options_for(config.model, each) for each in (intent.rejections, rejections or Rejections()))
    replies, unpaid = _download(intent, batch_id)
    total = sum(unpaid.values())
    for task in tasks:
        asked = _for_the_model(config, task)
        submitted, items = _as_submitted(intent, asked, replies)
        sheet, result = AnswerSheet(submitted), TaskResult(asked)
        for item in items:
            sheet.charged_usd = sheet.billed_usd = sheet.billed_usd + unpaid.pop(item.digest, 0.0)  # once for copies
            reply, form = replies.get(item.digest), item.prompt.form
            if isinstance(reply, CallError):
                result.ask_directly |= not from_now.learn(reply, form, as_sent.for_form(form))
            elif reply:
                try:
                    sheet.answered(item.call, reply, item.transcript)
                except NoAnswerError:
                    result.ask_directly = True
        sheet.write_to(result, judge_for(config))
        if result.assessments or result.ask_directly:
            results.append(replace(result, task=task))
    _add_other_verdicts(config, results, stop)
    return Collected(results, total)


def _for_the_model(config: JudgeConfig, task: Task[Tag]) -> Task[Tag]:
    """The task with only those checks that the model must be asked about."""
    return divide(config, task)[1].get(judge_for(config)) or replace(task, checks=[])


def _items(config: JudgeConfig, task: Task[object]) -> Iterator[_Item]:
    room, thinks = readable_characters(config), usually_thinks(config.model)
    for call in plan_calls(task):
        prompt, transcript = call.prompt(room, thinks=thinks, cache=CACHE_TIME)
        sent = f"{call.form.instructions_with_shape}\0{prompt.text}"
        yield _Item(hashlib.sha256(sent.encode()).hexdigest()[:40], call, prompt, transcript)


def _as_submitted(intent: Intent, task: Task[Tag], replies: Collection[str]) -> tuple[Task[Tag], list[_Item]]:
    """The task with the checks that it had then, and its answered items. Metrics may have changed since."""
    best: tuple[Task[Tag], list[_Item]] = task, []
    for checks in dict.fromkeys([tuple(task.checks), *intent.check_sets]):
        former = _for_the_model(intent.judge, replace(task, checks=checks))
        items = list(_items(intent.judge, former))
        answered = [item for item in items if item.digest in replies]
        if len(answered) > len(best[1]):
            best = former, answered
        if items and len(answered) == len(items) == len(best[1]):
            break
    return best


def _service(intent: Intent) -> AbstractContextManager["BatchService"]:
    from monitor.judges.llm.providers.claude_batches import batch_service

    if halt := setup_halt(intent.judge):
        raise BatchError(halt)
    return batch_service(intent.judge)


def _download(intent: Intent, batch_id: str) -> tuple[dict[str, Completion | CallError | None], dict[str, float]]:
    """By digest, the replies and their costs. None stands for an item that another batch may well answer."""
    from monitor.judges.llm.providers.claude import read_message
    from monitor.judges.llm.providers.faults import fault_of

    replies: dict[str, Completion | CallError | None] = {}
    costs: dict[str, float] = {}
    with _service(intent) as service:
        for line in service.results(batch_id):
            mark, _, digest = line["custom_id"].partition("-")
            if mark != intent.mark:
                raise BatchError(Halt(BAD_SETTING, f"The batch {batch_id} is not the one that was prepared."))
            replies[digest] = None
            match line["result"]:
                case {"type": "succeeded", "message": message}:
                    reply = replies[digest] = read_message(message, CACHE_TIME)
                    share = intent.most_usd / intent.request_count
                    costs[digest] = DISCOUNT * cost_of(intent.judge, reply.usage) if reply.usage else share
                case {"type": "errored", "error": {"error": {"type": kind} as error}} if kind not in _PASSING_ERRORS:
                    said = str(error.get("message"))
                    replies[digest] = CallError(fault_of(400, "", said), said)
    if len(replies) < intent.request_count:
        raise BatchError(Halt(OUTAGE, f"The results of the batch {batch_id} were cut short; run again later."))
    return replies, costs


def _add_other_verdicts(config: JudgeConfig, results: list[TaskResult[Tag]], stop: Callable[[], bool]) -> None:
    """Adds the verdicts that are no batch's to give: those that need no judge, and those of users' functions."""
    others: list[Task[TaskResult[Tag]]] = []
    for result in results:
        unasked, own_tasks = divide(config, result.task)
        result.merge(unasked)
        own_tasks.pop(judge_for(config), None)
        others += [Task(own.trace, own.checks, result, own.reference) for own in own_tasks.values()]

    def keep(judged: list[TaskResult[TaskResult[Tag]]]) -> None:
        for each in judged:
            each.task.tag.merge(each)

    if others:
        judge_traces(config, others, expected=len(others), budget=SpendCap(0), save=keep, stop=stop)
