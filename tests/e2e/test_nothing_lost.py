"""Real processes meet faults at random moments, while others log, query and edit the monitor."""

import signal
import tempfile
import time
from collections import Counter
from datetime import timedelta
from itertools import cycle, islice

import pytest

from monitor import refresh_monitor, update_monitor
from tests.e2e import victim
from tests.e2e.victim import STEPS, Fault, suffer
from tests.helpers import NAME, append, row, statuses, watch
from tests.processes import eventually
from tests.servers import PostgresServer

pytestmark = pytest.mark.slow


def test_kills(scene, faults, travel):
    # A kill that comes after the run has ended shortens the step's window, and one that hits lengthens it.
    windows, kills = dict.fromkeys(STEPS, 0.1) | {"judging": 1.0}, Counter()
    for step in cycle(STEPS):
        if min(kills[each] for each in STEPS) * len(STEPS) >= faults:
            break
        scene.traffic()
        killed = suffer(Fault(step, kill_after=scene.random.uniform(0, windows[step]))) == -signal.SIGKILL
        kills[step] += killed
        windows[step] *= 1.03 if killed else 0.7
    scene.traffic()
    for _ in range(2):  # one in each state, so that at least one notice is due
        refresh_monitor(NAME)
        scene.sent += [(odd := row(f"-{len(scene.sent)}"))["request_id"]]
        append(scene.log, [odd])
    scene.assert_nothing_lost(travel)


def test_a_kill_wastes_less_than_ten_seconds_of_verdicts(log, model_server):
    watch(append(log, map(row, range(600))), judge={"concurrency": 2, "batch": False})
    answered = []
    model_server.latency, model_server.rate = 0.1, lambda call, _: answered.append((call.prompt, time.time())) or "yes"
    process = victim.start(Fault())
    eventually(lambda: answered and time.time() - answered[0][1] > 14)
    process.kill()
    killed_at, before = time.time(), dict(answered)
    process.join()
    answered.clear()
    model_server.latency = 0
    refresh_monitor(NAME)
    assert statuses() == {"processed": 600}
    assert min(before.get(prompt, killed_at) for prompt, _ in answered) > killed_at - 10


def test_a_full_disk(scene, faults, travel):
    for step in islice(cycle(STEPS), faults):
        scene.traffic()
        suffer(Fault(step, largest_file=int(10 ** scene.random.uniform(2, 5.3))))
        if scene.random.random() < 0.5:
            suffer(Fault())
    scene.assert_nothing_lost(travel)


def test_a_source_that_vanishes(scene, faults, travel):
    folder = scene.log.parent
    for _ in range(faults):
        scene.traffic()
        process = victim.start(Fault())
        time.sleep(scene.random.uniform(0, 0.3))
        away = folder.rename(folder.with_name("unmounted"))
        process.join()
        assert process.exitcode == 0
        assert str(folder) in refresh_monitor(NAME).problems[0]
        away.rename(folder)
    scene.assert_nothing_lost(travel)


def test_a_clock_that_jumps(scene, faults, travel):
    update_monitor(NAME, {"retention_days": 30})
    scene.traffic()
    suffer(Fault())
    for step in islice(cycle(STEPS), faults):
        scene.traffic()
        hours = scene.random.choice([-1, 1]) * 10 ** scene.random.uniform(0, 4)
        suffer(Fault(step, clock_shift=timedelta(hours=hours)))
        scene.traffic()
        suffer(Fault())
    scene.assert_nothing_lost(travel)


@pytest.fixture
def own_postgres(home, monkeypatch):
    with tempfile.TemporaryDirectory() as folder:
        server = PostgresServer(folder)
        server.start()
        monkeypatch.setenv("MONITOR_REGISTRY_URL", server.url("postgres"))
        yield server
        server.stop()


def test_a_registry_outage(own_postgres, scene, faults, travel):
    scene.registry_may_be_down = True
    for _ in range(faults):
        scene.traffic()
        process = victim.start(Fault())
        time.sleep(scene.random.uniform(0, 2.5))
        own_postgres.stop()
        process.join(scene.random.uniform(0, 1))
        own_postgres.start()
        process.join()
        assert process.exitcode == 0
        suffer(Fault())
    scene.assert_nothing_lost(travel)
