"""Recognising stored requests in a log that was exported again, trimmed or moved, where ids cannot show it.

Equal text alone proves little, since users ask the same and apps answer alike. What marks a copy is an unbroken run
of rows that are all stored, each as often as it occurs.
"""

from collections import Counter
from collections.abc import Collection, Sequence
from datetime import datetime, time, timedelta
from itertools import groupby

import pyarrow as pa

from monitor.traces.merge import MADE_ID
from monitor.traces.model import Trace
from monitor.warehouse.duckdb import literal, scan
from monitor.warehouse.schema import REQUESTS, TIME
from monitor.warehouse.store import Store
from monitor.warehouse.table import DataFile
from monitor.warehouse.writer import stored_times

_ROWS_WITH_TIMES, _ROWS_WITHOUT_TIMES = 3, 5  # rows with a text of their own that a run must have
_CANNED_ROWS_WITH_TIMES = 20
_SECOND = timedelta(seconds=1)  # an export may drop or round the fractions

Content = tuple[datetime | None, str | None, str | None]  # time, request, response


def originals(store: Store, traces: Sequence[Trace], undated: Collection[int], stored_by: int) -> dict[int, str]:
    """By position, the stored id of each of one file's traces that is a copy.

    Only requests that the table's version `stored_by` held count, so that a file is no copy of its own first half.
    """
    files = [file for file in store.requests.stored_files if file.first_arrival <= stored_by]
    if not (files and traces):
        return {}
    contents = [(None if n in undated else t.timestamp, t.request, t.response) for n, t in enumerate(traces)]
    if not _made_ids_take_part(store, files, traces, contents):
        return {}
    known = stored_times(store, [trace.request_id or "" for trace in traces])
    new = {n: contents[n] for n, trace in enumerate(traces) if trace.request_id not in known}
    twins = _twins(store, files, set(new.values()), stored_by)
    counts = Counter(new.values())
    free = {content: [twin for twin in own if twin[0] not in known] for content, own in twins.items()}
    balanced = {content for content, own in free.items() if len(own) == counts[content]}
    pairs = [(n, _take_twin(free.get(content, []), traces[n])) for n, content in new.items()]
    texts = Counter(content[1:] for content in contents)

    def is_a_copy(run: Collection[int]) -> bool:
        telling = [new[n] for n in run if new[n] in balanced]
        if 2 * len(telling) < len(run):
            return False
        if all(moment is None or moment.time() == time() for moment, _, _ in telling):  # a date alone is hardly a time
            return len(set(telling)) >= _ROWS_WITHOUT_TIMES
        # Stored ids show that the file was written anew, and then one row is proof enough.
        unique = sum(texts[content[1:]] == 1 for content in telling)
        return unique >= (1 if known else _ROWS_WITH_TIMES) or len(run) >= min(_CANNED_ROWS_WITH_TIMES, len(traces))

    stretches = groupby(pairs, lambda pair: pair[1] is None)
    runs = ({position: twin for position, twin in stretch if twin} for _, stretch in stretches)
    return {position: twin for run in runs if run and is_a_copy(run) for position, twin in run.items()}


def _made_ids_take_part(
    store: Store, files: Sequence[DataFile], traces: Sequence[Trace], contents: Collection[Content]
) -> bool:
    """Whether a new or a stored row has an id that we made. Two that each came with their own are never copies."""
    if any(MADE_ID.fullmatch(trace.request_id or "") for trace in traces):
        return True
    made = f"regexp_full_match(request_id, '{MADE_ID.pattern}')"
    return store.count(f"SELECT count(*) FROM ({_at_the_times_of(contents, files)}) WHERE {made}") > 0


def _at_the_times_of(contents: Collection[Content], files: Sequence[DataFile]) -> str:
    times = [moment for moment, _, _ in contents if moment]
    if len(times) < len(contents):
        return f"FROM {scan(files, REQUESTS)}"
    first, last = min(times) - _SECOND, max(times) + _SECOND
    files = [file for file in files if first.date() <= file.day <= last.date()]
    return f"FROM {scan(files, REQUESTS)} WHERE timestamp BETWEEN {literal(first)} AND {literal(last)}"


def _twins(
    store: Store, files: Sequence[DataFile], wanted: set[Content], stored_by: int
) -> dict[Content, list[tuple[str, str | None]]]:
    """The id and the session of each stored request with this text, and this time if there is one.

    Given the time, a stored request that has no response yet counts too.
    """
    if not (contents := list(wanted)):
        return {}
    times, requests, responses = zip(*contents, strict=True)
    table = {
        "number": range(len(contents)),
        "time": pa.array(times, TIME),
        "request": pa.array(requests, pa.string()),
        "response": pa.array(responses, pa.string()),
    }
    # Joined on the second, since a text that is stored a thousand times may be wanted at a thousand times.
    sql = f"""
        WITH stored AS NOT MATERIALIZED (FROM ({_at_the_times_of(contents, files)}) WHERE arrival <= {stored_by}),
            timed AS (SELECT *, epoch_ms(time) // 1000 + unnest([-1, 0, 1]) AS second FROM wanted)
        SELECT number, request_id, session_id, timestamp FROM stored JOIN timed
            ON second = epoch_ms(timestamp) // 1000 AND stored.request IS NOT DISTINCT FROM timed.request
        WHERE abs(epoch_us(timestamp) - epoch_us(time))
                < if(epoch_us(timestamp) % 1000000 > 0 AND epoch_us(time) % 1000000 > 0, 1000, 1000000)
            AND (stored.response IS NOT DISTINCT FROM timed.response OR NOT has_reply AND error IS NULL)
        UNION ALL
        SELECT number, request_id, session_id, timestamp FROM stored JOIN wanted
            ON stored.request IS NOT DISTINCT FROM wanted.request
            AND stored.response IS NOT DISTINCT FROM wanted.response
        WHERE time IS NULL
        ORDER BY timestamp, request_id
    """
    found: dict[Content, list[tuple[str, str | None]]] = {}
    for number, request_id, session_id, _ in store.rows(sql, wanted=table):
        found.setdefault(contents[number], []).append((request_id, session_id))
    return found


def _take_twin(twins: list[tuple[str, str | None]], trace: Trace) -> str | None:
    own = MADE_ID.fullmatch(trace.request_id or "")
    for at in reversed(range(len(twins))):
        request_id, session_id = twins[at]
        made = MADE_ID.fullmatch(request_id)
        if made and own and made["row"] == own["row"]:
            return None  # the very same row again, which its occurrence number shows to be a real repeat
        if (made or own) and (session_id == trace.session_id or None in (session_id, trace.session_id)):
            return twins.pop(at)[0]
    return None
