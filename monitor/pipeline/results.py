"""Storing what the judge returns, and keeping count of the rows that it keeps failing on."""

from collections.abc import Sequence

from monitor.judges.functions import NotImported
from monitor.judges.runner import Result, rubric_version
from monitor.metrics.verdicts import Assessment, Outcome, Verdict
from monitor.pipeline.run import Run
from monitor.problems import Cause, Problem
from monitor.registry import runs

RUNS_BEFORE_GIVING_UP = 3
_NOT_IMPORTED = Cause(
    "judge",
    "The function of a custom metric cannot be imported, so requests get no rating on it. "
    "Check that its module and what that imports are installed where the monitor runs; then run `monitor backfill`.",
)


class Results:
    def __init__(self, run: Run) -> None:
        self._run = run
        self.put_off: set[int] = set()  # the id hashes of rows that this run tried and could not finish
        with run.lease.registry.read() as db:
            self._failing = runs.failing_rows(db, run.monitor.id)

    def has_failed_before(self, id_hash: int) -> bool:
        return id_hash in self._failing

    def save(self, results: Sequence[Result]) -> None:
        run, judged, failing, settled = self._run, [], {}, []
        for result in results:
            id_hash, assessments = result.task.tag.id_hash, result.assessments
            failures = self._failing.get(id_hash, (0, ""))[0]
            if result.ask_directly:
                failing[id_hash] = failures, "Its batch gave no usable answer."
            elif result.failure and failures + 1 < RUNS_BEFORE_GIVING_UP:
                failing[id_hash] = failures + 1, result.failure
            elif result.failure:
                assessments = [*assessments, *self._given_up(result)]
            judged += [(result.task.tag, assessment) for assessment in assessments]
            if len(assessments) == len(result.task.checks):
                settled += [id_hash] if id_hash in self._failing else []
                run.report.judged += 1
                outcomes = {assessment.verdict.outcome for assessment in assessments}
                run.report.judge_errors += bool(outcomes & {Outcome.ERROR, Outcome.REFUSED})
            elif result.failure:
                self.put_off.add(id_hash)
        for problem in {each.verdict.error_message for _, each in judged if isinstance(each.verdict, NotImported)}:
            detail = f"{problem} Once it can be, `monitor backfill` rates the rows that it missed."
            run.report.add_problem(Problem(_NOT_IMPORTED, detail))
        run.store.add_assessments(judged, run.lease.renew)
        if failing or settled:
            with run.lease.write() as db:
                runs.note_failing_rows(db, run.monitor.id, failing, settled)
            self._failing |= failing
        run.on_progress(run.report)

    def _given_up(self, result: Result) -> list[Assessment]:
        verdict = Verdict.failed(f"The judge failed on this request in {RUNS_BEFORE_GIVING_UP} runs. {result.failure}")
        answered, judge = {assessment.check for assessment in result.assessments}, self._run.monitor.config.judge
        missing = [check for check in result.task.checks if check not in answered]
        return [Assessment(check, verdict, judge.model, rubric_version(judge, check)) for check in missing]
