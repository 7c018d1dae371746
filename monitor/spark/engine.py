"""A Spark application as a refresh's engine."""

import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException

from monitor.errors import MonitorError
from monitor.judges.halts import Halt
from monitor.pipeline.engine import Engine
from monitor.sources.base import Slice, UnitReader
from monitor.spark.judging import judge_in_waves
from monitor.spark.reading import read_in_waves


@contextmanager
def spark_engine() -> Iterator[Engine]:
    """On the cluster that spark-submit or Spark's own configuration names, or else on this machine's cores."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with _explained("start; it needs Java 17 or later"):
        # A speculative copy of a task would pay for the same calls again.
        settings = {"spark.speculation": "false", "spark.ui.showConsoleProgress": "false"}
        spark = SparkContext(conf=SparkConf().setAppName("agent-monitor").setAll(list(settings.items())))

    def judge(*arguments: Any, **options: Any) -> Halt | None:
        with _explained("judge"):
            return judge_in_waves(spark, *arguments, **options)

    def spread(reader: UnitReader, units: Sequence[Any]) -> Iterator[Slice]:
        with _explained("read the source"):
            yield from read_in_waves(spark, reader, units)

    with spark:
        yield Engine(judge, reservations_ahead=1, spread=spread)  # a reservation is for a whole wave


@contextmanager
def _explained(task: str) -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as error:
        lines = str(error).partition("\n\tat ")[0].strip().splitlines()
        raise MonitorError(f"Spark could not {task}: {lines[-1].strip(': ')[:500]}") from error
