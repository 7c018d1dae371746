"""A Spark application as a refresh's engine, and reading a source on its executors."""

import os
import pickle
import sys
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

from py4j.protocol import Py4JError
from pyspark import SparkConf, SparkContext, StorageLevel
from pyspark.errors import PySparkException

from monitor.errors import MonitorError
from monitor.pipeline.context import Engine
from monitor.sources.base import Slice, UnitReader
from monitor.spark.judging import judge_in_waves

_MOST_UNITS_A_CORE = 256


@contextmanager
def spark_engine() -> Iterator[Engine]:
    """An engine on the cluster that spark-submit or Spark's configuration names, or else on this machine's cores."""
    os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    with _explained("start; it needs Java 17 or later"):
        # A speculative copy of a task would pay for the same calls again.
        settings = {"spark.speculation": "false", "spark.ui.showConsoleProgress": "false"}
        spark = SparkContext(conf=SparkConf().setAppName("agent-monitor").setAll(list(settings.items())))

    judge = _explained("judge")(partial(judge_in_waves, spark))
    with spark:  # a reservation is for a whole wave, so none is made ahead
        yield Engine(judge, reservations_ahead=1, spread=partial(_read_in_waves, spark))


@contextmanager
def _explained(task: str) -> Iterator[None]:
    try:
        yield
    except (Py4JError, PySparkException) as error:
        lines = str(error).partition("\n\tat ")[0].strip().splitlines()
        raise MonitorError(f"Spark could not {task}: {lines[-1].strip(': ')[:500]}") from error


def _read_in_waves(spark: SparkContext, reader: UnitReader, units: Sequence[Any]) -> Iterator[Slice]:
    """The units' slices, in order, read on executors. The first waves are small, so first verdicts come soon."""
    size = cores = spark.defaultParallelism
    while units:
        wave, units, size = units[:size], units[size:], min(size * 4, cores * _MOST_UNITS_A_CORE)
        with _explained("read the source"):
            yield from _read_wave(spark, reader, wave)


def _read_wave(spark: SparkContext, reader: UnitReader, units: Sequence[Any]) -> Iterator[Slice]:
    groups = spark.parallelize(units, min(len(units), spark.defaultParallelism))
    slices = groups.mapPartitions(partial(_read_group, reader)).persist(StorageLevel.DISK_ONLY)
    try:
        places = {key: place for place, key in enumerate(slices.keys().collect())}
        # A partition each, because the driver holds a whole partition at once.
        for _, piece in slices.partitionBy(len(places), places.__getitem__).toLocalIterator(prefetchPartitions=True):
            yield pickle.loads(piece)
    finally:
        slices.unpersist()


def _read_group(reader: UnitReader, units: Iterable[Any]) -> Iterator[tuple[str, bytes]]:
    # If an executor is lost later, a second reading may cut its slices elsewhere. Its keys are then unknown, and the
    # job fails, where a mix of the two readings could skip rows.
    return ((uuid.uuid4().hex, pickle.dumps(piece)) for piece in reader(list(units)))
