"""Waves of judging on a local Spark."""

import sys
import time

import pytest

from monitor.config.judge import JudgeConfig
from monitor.judges.base import Rejections, SpendCap
from tests.judges.helpers import tasks
from tests.model_server import error

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::ResourceWarning")]


def test_executors_hand_back_rejections_and_a_wave_that_waits_gives_way_to_a_stop(model_server, monkeypatch):
    from pyspark import SparkConf, SparkContext

    from monitor.spark import judging

    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    monkeypatch.setattr(judging, "WAVE_SECONDS", 0.5)  # on the driver alone
    model_server.fail(error(400, "The compiled grammar is too large."), when=lambda call: call.schema)
    results, rejections = [], Rejections()
    settings = {"expected": 3, "budget": SpendCap(1), "save": results.extend, "rejections": rejections}

    with SparkContext("local[1]", conf=SparkConf().set("spark.ui.enabled", "false")) as spark:
        assert judging.judge_in_waves(spark, JudgeConfig(), tasks(3), **settings) is None
        assert (len(results), rejections.verdicts_too_many) == (3, 4)

        model_server.fail(error(429, retry_after=140))
        halt = judging.judge_in_waves(
            spark, JudgeConfig(), tasks(3), **settings, stop=lambda: model_server.calls[-1].status == 429
        )
        assert (halt, len(results), len(model_server.calls)) == (None, 3, 5)
        assert time.monotonic() - model_server.calls[-1].time < 60
