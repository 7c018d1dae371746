"""The monitor says so when rows stop holding what its judges read, and is quiet otherwise."""

import json
import math
import random
from datetime import timedelta

import pytest

from monitor import update_monitor
from monitor.alerts import sight
from monitor.alerts.sight import Count, Counts, Share
from monitor.common import clock
from tests.alerts.helpers import SAFETY, run, traffic
from tests.helpers import NAME, row, value, watch
from tests.model_server import error, refusal

RUN, RUNS_A_DAY = 900, 96
MONDAY = 1_767_571_200
HOUR = timedelta(hours=1)


def drawn(rng, run_number, rows, share):
    spread = math.sqrt(rows * share * (1 - share))
    present = sum(rng.random() < share for _ in range(rows)) if rows < 50 else round(rng.gauss(rows * share, spread))
    return Count(MONDAY + run_number * RUN, min(rows, max(0, present)), rows)


def blind_runs(counts):
    share = Share()
    return [(count.time - MONDAY) // RUN for count in counts if count.rows and (share.add(count) or share.blind)]


@pytest.mark.parametrize("usual", [0.02, 0.15, 0.5, 0.98])
@pytest.mark.parametrize("volume", [0.2, 1, 20, 3000])
def test_a_healthy_month_is_quiet(volume, usual):
    rng, counts = random.Random(f"{volume} {usual}"), []
    for number in range(30 * RUNS_A_DAY):
        daytime = 1 + 0.9 * math.sin(2 * math.pi * number / RUNS_A_DAY)
        if number % RUNS_A_DAY == 0:
            mix = rng.uniform(0.6, 1)
        rows = int(volume * daytime * rng.uniform(0.5, 1.5) + rng.random())
        counts.append(drawn(rng, number, rows, usual * mix * (0.8 + 0.1 * daytime)))
    assert blind_runs(counts) == []


@pytest.mark.parametrize(("rows", "left", "most_runs"), [(1, 0, 16), (20, 0, 1), (3000, 0, 1), (3000, 0.1, 1)])
def test_a_collapse_is_found_soon_lasts_for_weeks_and_ends_when_sight_is_back(rows, left, most_runs):
    rng, broken = random.Random(1), range(3 * RUNS_A_DAY, 24 * RUNS_A_DAY)
    blind = blind_runs(drawn(rng, n, rows, left if n in broken else 0.9) for n in range(26 * RUNS_A_DAY))
    assert blind == list(range(blind[0], blind[-1] + 1))
    assert 0 <= blind[0] - broken[0] < most_runs and 0 <= blind[-1] - broken[-1] < most_runs


@pytest.mark.parametrize("left", [1 / 3, 1 / 2])
@pytest.mark.parametrize(("rows", "most_runs"), [(1, 96), (20, 4), (3000, 1)])
def test_the_loss_of_some_replicas_is_found_where_nearly_all_rows_had_it(rows, most_runs, left):
    rng, broken = random.Random(1), range(3 * RUNS_A_DAY, 12 * RUNS_A_DAY)
    blind = blind_runs(drawn(rng, n, rows, left if n in broken else 0.99) for n in range(14 * RUNS_A_DAY))
    assert blind == list(range(blind[0], blind[-1] + 1))
    assert 0 <= blind[0] - broken[0] < most_runs and 0 <= blind[-1] - broken[-1] < 96


@pytest.mark.parametrize("volume", [0.2, 1, 20, 3000])
def test_a_healthy_month_in_which_nearly_all_rows_have_it_is_quiet(volume):
    rng, counts = random.Random(volume), []
    for number in range(30 * RUNS_A_DAY):
        rows = int(volume * (1 + 0.9 * math.sin(2 * math.pi * number / RUNS_A_DAY)) + rng.random())
        counts.append(drawn(rng, number, rows, 0.8 if number % 500 > 480 else 0.99))
    assert blind_runs(counts) == []


def test_one_session_is_evidence_only_once_it_has_gone_on_for_half_a_day():
    history = [Count(MONDAY + n * RUN, 50, 50) for n in range(RUNS_A_DAY)]
    chat = [Count(MONDAY + n * RUN, 0, 20, sessions=1, only_session=7) for n in range(RUNS_A_DAY, 2 * RUNS_A_DAY)]
    assert blind_runs(history + chat)[0] == RUNS_A_DAY + 48


def test_a_flood_of_other_traffic_is_no_collapse():
    assert blind_runs(Count(MONDAY + n * RUN, 40, 5000 if n > 100 else 50) for n in range(110)) == []


def test_nights_and_weekends_with_only_health_checks_are_learnt():
    def count(number):
        at_work = 32 <= number % RUNS_A_DAY < 72 and number // RUNS_A_DAY % 7 < 5
        return Count(MONDAY + number * RUN, 100 * at_work, 100 * at_work + 15)

    assert max(blind_runs(map(count, range(30 * RUNS_A_DAY)))) < 8 * RUNS_A_DAY


def test_a_metric_that_stops_being_rated_is_named_until_it_is_removed():
    def after(memory, number, rated, metrics):
        counts = {"trajectory": [Count(MONDAY + number * RUN, rated, 30)], "safety": [Count(MONDAY, 30, 30)]}
        memory, problems = sight.advance(memory, Counts({}, counts), metrics)
        return json.loads(json.dumps(memory)), [problem.summary for problem in problems]

    memory, _ = after({}, 0, 30, ["safety", "trajectory"])
    memory, [summary] = after(memory, 1, 0, ["safety", "trajectory"])
    assert "no rating for trajectory any more" in summary
    assert after(memory, 2, 0, ["safety"])[1] == []


def renamed(field, rows):
    return [{"elsewhere" if key == field else key: cell for key, cell in each.items()} for each in rows]


@pytest.fixture
def watched(log, judge, receiver, travel):
    watch(log, metrics=["groundedness", "relevance_to_query"], notify=receiver.channel)
    assert run(log, traffic("." * 30)).ok
    travel(minutes=15)


@pytest.mark.parametrize(
    ("field", "metrics"),
    [
        ("request", "relevance_to_query"),
        ("response", "groundedness, relevance_to_query"),
        ("retrieved_context", "groundedness"),
    ],
)
def test_a_renamed_field_is_told_once_for_as_long_as_it_lasts(watched, log, receiver, travel, field, metrics):
    for _ in range(3):
        [problem] = run(log, renamed(field, traffic("." * 30))).problems
        assert f"have no {field}, though 100% had. Metrics that cannot be judged: {metrics}." in problem
        travel(days=8)
    assert run().problems == [problem] and receiver.taken()[0]["message"].startswith(problem)
    assert run(log, traffic("." * 30)).ok
    assert receiver.heard() == [("monitor/sight", "ERROR"), ("monitor/sight", "OK")]


@pytest.mark.parametrize("good_rows", [0, 8])
def test_a_response_that_was_hardly_ever_recognised_is_told(log, judge, receiver, travel, good_rows):
    watch(log, notify=receiver.channel)
    run(log, traffic("." * good_rows))
    travel(minutes=15)
    [problem] = run(log, renamed("response", traffic("." * 20))).problems
    assert problem.startswith("No response is recognised in the new rows. Metrics that cannot be judged: safety.")
    update_monitor(NAME, {"source": {"columns": {"response": "elsewhere"}}})
    travel(minutes=15)
    assert run(log, renamed("response", traffic("." * 20))).ok
    assert receiver.heard() == [("monitor/sight", "ERROR"), ("monitor/sight", "OK")]


@pytest.mark.parametrize("by_command", [True, False])
def test_an_app_that_logs_no_response_can_be_accepted(log, judge, travel, cli, by_command):
    watch(log)
    assert not run(log, traffic("." * 20, response=None)).ok
    if by_command:
        cli("alerts", "accept", NAME)
    else:
        update_monitor(NAME, {"metrics": []})
    for _ in range(2):
        travel(minutes=15)
        assert run(log, traffic("." * 20, response=None)).ok


def test_an_app_that_never_logged_context_or_a_status_is_quiet(log, judge):
    watch(log, metrics=["groundedness"], alerts=["error_rate"])
    assert run(log, traffic("." * 40, retrieved_context=None, status_code=None)).ok


@pytest.mark.parametrize(
    ("field", "reader", "other"),
    [("status_code", "error_rate", "judge_errors"), ("execution_time_ms", "p95_latency", "error_rate")],
)
@pytest.mark.parametrize("is_read", [True, False])
def test_a_renamed_field_is_told_if_a_rule_reads_it(log, travel, field, reader, other, is_read):
    watch(log, metrics=[], alerts=[reader if is_read else other])
    run(log, traffic("." * 30))
    travel(minutes=15)
    problems = run(log, renamed(field, traffic("." * 30, retrieved_context=None))).problems
    assert [problem.split(",")[0] for problem in problems] == [f"Many new rows have no {field}"] * is_read


def test_two_replicas_of_three_that_lose_the_response_are_told(watched, log):
    [problem] = run(log, traffic("." * 15), renamed("response", traffic("." * 30))).problems
    assert "have no response" in problem


def test_one_long_chat_without_retrieval_is_quiet_and_many_chats_are_not(watched, log, travel):
    assert run(log, traffic("." * 40, retrieved_context=None, session_id="long")).ok
    travel(minutes=15)
    chats = [traffic("..", retrieved_context=None, session_id=f"chat {number}") for number in range(15)]
    [problem] = run(log, *chats).problems
    assert "have no retrieved_context" in problem


def test_it_needs_no_sampled_row(watched, log):
    update_monitor(NAME, {"sample": 0.0001})
    assert "retrieved_context" in run(log, renamed("retrieved_context", traffic("." * 30))).problems[0]


def test_replies_that_only_call_tools_are_told_by_the_metric_that_they_leave_unrated(watched, log):
    call = {"id": "1", "type": "function", "function": {"name": "look_up", "arguments": "{}"}}
    reply = {"choices": [{"message": {"role": "assistant", "content": None, "tool_calls": [call]}}]}
    [problem] = run(log, traffic("." * 30, response=reply)).problems
    assert "no rating for groundedness any more" in problem


@pytest.mark.parametrize("by_command", [True, False])
def test_a_change_that_was_meant_can_be_accepted(watched, log, receiver, travel, cli, by_command):
    run(log, traffic("." * 30, retrieved_context=None))
    if by_command:
        assert "retrieved_context" in cli("alerts", "accept", NAME).out
    else:
        update_monitor(NAME, {"metrics": ["relevance_to_query"]})
    for _ in range(2):
        travel(minutes=15)
        assert run(log, traffic("." * 30, retrieved_context=None)).ok
    assert receiver.states() == ["ERROR", "OK"] and "nothing to accept" in cli("alerts", "accept", NAME).out


def test_an_outage_and_rows_that_await_their_response_are_no_blindness_until_the_wait_ends(watched, log, travel):
    assert run(log, traffic("." * 60, status_code=503, response=None, retrieved_context=None)).ok
    begun = traffic("." * 60)
    no_outcome = dict.fromkeys(["response", "retrieved_context", "status_code", "execution_time_ms"])
    assert run(log, [each | no_outcome for each in begun]).ok
    travel(minutes=15)
    assert run(log, begun).ok
    travel(minutes=15)
    assert run(log, traffic("." * 60, **no_outcome)).ok
    travel(minutes=61)
    assert "have no response" in run().problems[0]


@pytest.mark.slow
def test_a_healthy_month_with_ordinary_noise_raises_no_notice(log, judge, receiver, travel):
    rng, number = random.Random(7), 0
    travel(to=clock.start_of_day(clock.now()))
    judge.fail(error(400), when="odd one", times=10**6)
    judge.fail(refusal(), when="touchy one", times=10**6)
    rules = [{"name": "error_rate", "window": "12h"}, {"name": "traffic_stopped", "window": "12h"}, SAFETY]
    watch(log.parent, metrics=["groundedness", "safety"], sample=0.3, alerts=rules, notify=receiver.channel)
    late = []
    for day in range(30):
        travel(days=1)
        if day:
            log.rename(log.with_name(f"app-{day}.jsonl"))
        rows, late = late, []
        for hours_ago in sorted((rng.triangular(0, 24) for _ in range(400)), reverse=True):  # busiest at noon
            cells = {"request": "Well?", "response": "Fine", "retrieved_context": ["Fact."]}
            for chance, noise in [
                (0.2, {"retrieved_context": None}),
                (0.02, {"response": None}),
                (0.005, {"response": "BAD"}),
                (0.01, {"response": "odd one"}),
                (0.003, {"response": "touchy one"}),
                (0.005, {"status_code": 500}),
                (0.003, {"timestamp": "some time"}),
            ]:
                cells |= noise if rng.random() < chance else {}
            each = row(number := number + 1, age=hours_ago * HOUR, **cells)
            (late if rng.random() < 0.01 else rows).append(each)
        assert run(log, rows).problems == []
    assert receiver.heard() == [] and value("select count(*) from set_aside_rows") > 10
    assert value("select count(distinct outcome) from verdicts") == 4  # rated, not applicable, refused and error
