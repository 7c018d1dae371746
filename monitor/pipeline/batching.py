"""Sending waiting rows to the judge by batch, and collecting the results in a later run."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta

from monitor.common import clock
from monitor.judges import batches as service
from monitor.judges.batches import Intent
from monitor.judges.halts import BUDGET, Halt
from monitor.judges.llm.providers import BatchError
from monitor.judges.panel import is_free, judge_for
from monitor.pipeline.context import Run
from monitor.pipeline.judge_state import JudgingRecorder
from monitor.registry import batches, runs, spend
from monitor.registry.batches import OpenBatch
from monitor.warehouse.queue import Queue, Waiting
from monitor.warehouse.schema import StoredRequest

DIRECT_ROWS = 1000  # under `auto`, the newest part of a backlog, so that first verdicts need not wait for a batch
_SLACK = timedelta(hours=1)


class Batching:
    """Decides which of a run's waiting rows go by batch, sends them, and collects the batches of earlier runs."""

    def __init__(self, run: Run, recorder: JudgingRecorder) -> None:
        self._run, self._recorder = run, recorder
        self._direct_rows_left = DIRECT_ROWS
        self.unavailable = False
        now, first_run_at = clock.now(), run.monitor.first_run_at
        with run.lease.registry.read() as db:
            self.open = batches.open_batches(db, run.monitor.id)
            earlier = [each.started_at for each in runs.latest(db, run.monitor.id, 2)[1:]]
        self._new_since = max(first_run_at or now, *(start - _SLACK for start in earlier), now - timedelta(days=1))
        self._backlog_in_hand = bool(self.open)

    @property
    def id_hashes(self) -> set[int]:
        return {id_hash for batch in self.open for id_hash in batch.id_hashes}

    def split(self, queue: Queue, waiting: Sequence[Waiting]) -> tuple[Sequence[Waiting], Sequence[Waiting]]:
        """The rows to ask directly, and those to send by batch."""
        judge = self._run.monitor.config.judge
        costs_nothing = is_free(judge, queue.checks.values())
        if not judge.batch or self.unavailable or costs_nothing or not judge_for(judge).takes_batches:
            return waiting, []
        direct: list[Waiting] = []
        batched: list[Waiting] = []
        for row in waiting:
            # Alerts need the rows that came since the last run, however many they are.
            urgent = judge.batch == "auto" and row.timestamp >= self._new_since
            (direct if urgent or self._recorder.has_failed_before(row.id_hash) else batched).append(row)
        if judge.batch == "auto" and not (self._backlog_in_hand and len(batched) > DIRECT_ROWS):
            first, batched = batched[: self._direct_rows_left], batched[self._direct_rows_left :]
            self._direct_rows_left -= len(first)
            chosen = {row.id_hash for row in (*direct, *first)}
            direct = [row for row in waiting if row.id_hash in chosen]
        return direct, batched

    def send(self, queue: Queue, waiting: Sequence[Waiting], limit_usd: float | None) -> Halt | None:
        """Submit these rows in batches, for as long as today's spend stays within `limit_usd`."""
        run = self._run
        while waiting and not run.interrupted():
            with run.lease.registry.read() as db:
                committed = spend.spend_on(db, run.monitor.id, clock.now().date()).committed_usd
            left = None if limit_usd is None else max(0.0, limit_usd - committed)
            try:
                judge = run.monitor.config.judge
                tasks, rejections = queue.tasks(waiting), self._recorder.rejections(judge)
                prepared = service.prepare(judge, tasks, limit_usd=left, stop=run.interrupted, rejections=rejections)
                self._recorder.save(prepared.results)
                self._submit(prepared)
            except BatchError as error:
                if judge.batch == "auto" and error.status in (403, 404, 405, 501):
                    run.report.add_note("The judge's service takes no batches, so the backlog is judged directly.")
                    self.unavailable = True
                    return None
                return error.halt
            if prepared.limited_by == "budget":
                # An open batch reserved the most that it can cost, and will hand the rest back.
                return None if self.open else Halt(BUDGET)
            taken = {task.tag.id_hash for task in (*prepared.tasks, *(result.task for result in prepared.results))}
            waiting = [row for row in waiting if row.id_hash not in taken]
        return None

    def collect(self) -> None:
        for batch in list(self.open):
            if self._run.interrupted():
                return
            try:
                self._collect(batch, Intent.model_validate(batch.intent))
            except BatchError as error:
                halt = replace(error.halt, detail=f"A batch cannot be collected yet. {error}")
                self._run.report.add_problem(self._recorder.note_halt(halt))
                return

    def _submit(self, prepared: service.Prepared[StoredRequest]) -> None:
        run, intent = self._run, prepared.intent
        if intent is None:
            return
        # Written first: a run that dies after submitting must find the batch again, and not pay for it twice.
        id_hashes, saved = [task.tag.id_hash for task in prepared.tasks], intent.model_dump(mode="json")
        with run.lease.write() as db:
            batch = batches.record_intent(db, run.monitor.id, saved, id_hashes, intent.most_usd)
        self.open.append(batch)
        try:
            batch_id = service.submit(prepared)
        except BatchError as error:
            if not error.maybe_created:
                self._close(batch)
            raise
        with run.lease.write() as db:
            batches.confirm(db, batch, batch_id)
        run.report.batched += len(id_hashes)

    def _collect(self, batch: OpenBatch, intent: Intent) -> None:
        run, batch_id = self._run, batch.batch_id
        if batch_id is None:
            with run.lease.registry.read() as db:
                others = batches.confirmed_ids(db)
            lookup = service.find_submitted(intent, others)
            if lookup.state == "absent":
                self._close(batch)
            if (batch_id := lookup.batch_id) is None:
                return
        state = service.poll(intent, batch_id)
        if state == "gone":
            run.report.add_note(f"The batch {batch_id} no longer exists, so its rows are judged again.")
            self._close(batch, batch.reserved_usd)
        elif state == "ended":
            queue = run.queue().of_batch(batch.id_hashes, intent.check_sets)
            tasks = queue.tasks(queue.head(len(batch.id_hashes)))
            rejections = self._recorder.rejections(intent.judge)
            collected = service.collect(intent, batch_id, tasks, stop=run.interrupted, rejections=rejections)
            self._recorder.keep_rejections()
            self._recorder.save(collected.results)
            self._close(batch, collected.cost_usd, len(collected.results))
            run.report.cost_usd += collected.cost_usd

    def _close(self, batch: OpenBatch, cost_usd: float = 0.0, traces: int = 0) -> None:
        with self._run.lease.write() as db:
            batches.close(db, batch, cost_usd, traces)
        self.open.remove(batch)
