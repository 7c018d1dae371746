"""The requests of a batch, named by their content so that a later process can recognise their answers."""

import hashlib
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from monitor.config.judge import JudgeConfig
from monitor.judges.batch_records import Intent
from monitor.judges.cases import Work
from monitor.judges.judge import Case
from monitor.judges.plan import Part, parts_for, room_for
from monitor.judges.provider import CacheTime, Request
from monitor.judges.providers.models import usually_thinks
from monitor.judges.tasks import Task
from monitor.judges.transcript import Transcript

CACHE_TIME: CacheTime = "1h"  # a batch's requests are answered over more than five minutes


@dataclass(frozen=True, slots=True)
class Item:
    digest: str  # of all that is sent, so an answer can only ever be matched to the question that it was given for
    part: Part
    request: Request
    transcript: Transcript


def items_of(config: JudgeConfig, case: Case) -> Iterator[Item]:
    for part in parts_for(case):
        request, transcript = part.request(room_for(config), thinks=usually_thinks(config.model), cache=CACHE_TIME)
        sent = f"{part.form.instructions_with_shape}\0{request.text}"
        yield Item(hashlib.sha256(sent.encode()).hexdigest()[:40], part, request, transcript)


def as_submitted(intent: Intent, case: Case, replies: Collection[str]) -> tuple[Case, list[Item]]:
    """The case with the checks that it had then. Metrics may have been added or removed since."""
    best: tuple[Case, list[Item]] = case, []
    for checks in dict.fromkeys([tuple(case.checks), *intent.check_sets]):
        former = Work(Task(case.trace, checks, reference=case.reference)).case
        items = list(items_of(intent.judge, former))
        answered = [item for item in items if item.digest in replies]
        if len(answered) > len(best[1]):
            best = former, answered
        if items and len(answered) == len(items) == len(best[1]):
            break
    return best
