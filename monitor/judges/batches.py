"""Judging by Message Batch, at half price, with no storage in between.

The caller records `prepare(...).intent` and which tasks it covers, calls `submit`, and records the batch's id. Any
later process can then `poll` and `collect`; if the id was never recorded, `find_submitted` recovers it.
"""

import secrets
import time
from collections.abc import Callable, Collection, Iterable
from contextlib import AbstractContextManager, closing
from dataclasses import replace
from itertools import islice
from typing import TYPE_CHECKING, Literal

from monitor.config.judge import JudgeConfig
from monitor.judges.batch_items import CACHE_TIME, as_submitted, items_of
from monitor.judges.batch_records import BatchError, Collected, Intent, Lookup, Prepared
from monitor.judges.cases import Work
from monitor.judges.costs import cost_of, most_it_can_cost
from monitor.judges.halts import BAD_SETTING, OUTAGE, Halt
from monitor.judges.provider import CallError, Rejections, Reply
from monitor.judges.record import NoAnswerError, Record
from monitor.judges.runner import SpendCap, judge_traces, setup_halt
from monitor.judges.tasks import Result, Task
from monitor.metrics.verdicts import Check

if TYPE_CHECKING:
    from monitor.judges.providers.claude_batches import BatchService

__all__ = [
    "BatchError",
    "Collected",
    "Intent",
    "Lookup",
    "Prepared",
    "cancel",
    "collect",
    "find_submitted",
    "poll",
    "prepare",
    "submit",
    "supports_batches",
]

DISCOUNT = 0.5
MOST_REQUESTS = 10_000  # both well under the service's limits, to bound memory
MOST_BYTES = 64 * 2**20
SUBMIT_WITHIN_SECONDS = 300.0  # of preparing
SETTLE_SECONDS = 600.0  # after preparing, by when a batch that was created is listed
_CLOCK_ERROR_SECONDS = 86_400.0
_PASSING_ERRORS = ("overloaded_error", "api_error", "rate_limit_error", "timeout_error")


def supports_batches(config: JudgeConfig) -> bool:
    return config.provider == "anthropic"


def prepare(
    config: JudgeConfig,
    tasks: Iterable[Task],
    *,
    limit_usd: float | None = None,
    stop: Callable[[], bool] = lambda: False,
    rejections: Rejections | None = None,
) -> Prepared:
    """One batch for the first of `tasks` that fit. It uses no network. `stop` concerns only users' functions."""
    from monitor.judges.providers import claude_messages

    if halt := setup_halt(config):
        raise BatchError(halt)
    mark, rejections = secrets.token_hex(8), (rejections or Rejections()).model_copy(deep=True)
    options = claude_messages.options_for(config.model, rejections)
    prepared, no_call = Prepared(None, [], [], [], None), []
    digests: set[str] = set()
    check_sets: dict[tuple[Check, ...], None] = {}
    usd, size = 0.0, 0
    for task in tasks:
        work = Work(task)
        new = {item.digest: item.request for item in items_of(config, work.case) if item.digest not in digests}
        more_usd = DISCOUNT * sum(most_it_can_cost(config, request) for request in new.values())
        size += sum(len(request.text.encode()) + request.form.size for request in new.values() if request.form)
        if limit_usd is not None and usd + more_usd > limit_usd:
            prepared.limited_by = "budget"
        elif digests and (size > MOST_BYTES or max(len(digests) + len(new), len(prepared.tasks) + 1) > MOST_REQUESTS):
            prepared.limited_by = "size"
        if prepared.limited_by:
            break
        if not work.case.checks:
            no_call.append(work)
            continue
        usd += more_usd
        digests.update(new)
        check_sets[tuple(work.case.checks)] = None
        prepared.tasks.append(task)
        for digest, request in new.items():
            parameters = claude_messages.parameters(config.model_id, request, options.for_form(request.form))
            prepared.requests.append({"custom_id": f"{mark}-{digest}", "params": parameters})
    prepared.results = _results(config, no_call, stop)
    if digests:
        facts = {
            "request_count": len(digests),
            "most_usd": usd,
            "check_sets": list(check_sets),
            "rejections": rejections,
        }
        prepared.intent = Intent.model_validate({"judge": config, "mark": mark, "prepared_at": time.time(), **facts})
    return prepared


def submit(prepared: Prepared) -> str:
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
    tasks: Iterable[Task],
    *,
    stop: Callable[[], bool] = lambda: False,
    rejections: Rejections | None = None,
) -> Collected:
    """The results of a batch that has ended. A task that expired, was cancelled or has changed since gets none.

    Nor does one whose schema or option was rejected. That is added to `rejections`, for the next batch to leave out.
    """
    from monitor.judges.providers.claude_messages import options_for

    config, works, unsettled = intent.judge, [], set()
    as_sent, from_now = (options_for(config.model, each) for each in (intent.rejections, rejections or Rejections()))
    replies, unpaid = _download(intent, batch_id)
    total = sum(unpaid.values())
    for task in tasks:
        work = Work(task)
        case, items = as_submitted(intent, work.case, replies)
        record = Record(case)
        for item in items:
            case.charged_usd = case.billed_usd = case.billed_usd + unpaid.pop(item.digest, 0.0)  # once for copies
            reply, form = replies.get(item.digest), item.request.form
            if isinstance(reply, CallError):
                if not from_now.learn(reply, form, as_sent.for_form(form)):
                    unsettled.add(id(task))
            elif reply:
                try:
                    record.answered(item.part, reply, item.transcript)
                except NoAnswerError:
                    unsettled.add(id(task))
        case.verdicts = {check: verdict for check, verdict in case.verdicts.items() if check in work.case.checks}
        if case.verdicts or id(task) in unsettled:
            work.case = case
            works.append(work)
    results = _results(config, works, stop)
    for result in results:
        result.ask_directly = id(result.task) in unsettled
    return Collected(results, total)


def _service(intent: Intent) -> AbstractContextManager["BatchService"]:
    from monitor.judges.providers.claude_batches import batch_service

    return batch_service(intent.judge)


def _download(intent: Intent, batch_id: str) -> tuple[dict[str, Reply | CallError | None], dict[str, float]]:
    """By digest, the replies and their costs. None stands for an item that another batch may well answer."""
    from monitor.judges.providers.claude_messages import read_message
    from monitor.judges.providers.faults import fault_of

    replies: dict[str, Reply | CallError | None] = {}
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


def _results(config: JudgeConfig, works: list[Work], stop: Callable[[], bool]) -> list[Result]:
    """With users' functions called, which no batch can do."""

    def keep(results: list[Result]) -> None:
        for result in results:
            result.task.tag.settled.update((each.check, each.verdict) for each in result.assessments)

    if calls := [replace(work.task, checks=work.functions, tag=work) for work in works if work.functions]:
        judge_traces(config, calls, expected=len(calls), budget=SpendCap(0), save=keep, stop=stop)
    return [work.result(config) for work in works]
