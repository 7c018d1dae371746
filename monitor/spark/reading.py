"""Reading a source's units on the executors, and bringing the slices to the driver one at a time."""

import pickle
import uuid
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from typing import Any

from pyspark import SparkContext, StorageLevel

from monitor.sources.base import Slice, UnitReader

_MOST_UNITS_A_CORE = 256


def read_in_waves(spark: SparkContext, reader: UnitReader, units: Sequence[Any]) -> Iterator[Slice]:
    """In the order of the units. The first waves are small, so that first verdicts come soon."""
    size = cores = spark.defaultParallelism
    while units:
        wave, units, size = units[:size], units[size:], min(size * 4, cores * _MOST_UNITS_A_CORE)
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
