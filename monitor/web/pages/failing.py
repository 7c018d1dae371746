"""What is failing: a monitor's failed requests, grouped into topics by what they ask about."""

import math
import threading
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from datetime import datetime
from functools import lru_cache

import numpy as np
from fastapi import APIRouter, Request, Response

from monitor.errors import MonitorError
from monitor.judges.local.embedding import Floats, embed, load_model
from monitor.judges.local.text import is_content, stem, words
from monitor.warehouse.reader import Reader, Row
from monitor.warehouse.views.evaluated import OVERALL
from monitor.web.formats import metric_title
from monitor.web.inputs import TheReader, checked_filters, dataset_names, frame
from monitor.web.rendering import render
from monitor.web.series import LIST_ROWS, SHOWN_CHARACTERS, metrics_of
from monitor.web.window import Window, window_of

MOST_FAILURES = 300
SAME_TOPIC = 0.45  # the least mean cosine similarity between the requests of two groups that are joined
MODEL_WAIT_SECONDS = 5
_CHANCE = 0.005  # each way; strict, because a page tests dozens of topics
_KEYWORDS = 3

router = APIRouter()


@router.get("/monitors/{name}/failing")
def failing(request: Request, reader: TheReader) -> Response:
    params = request.query_params
    window, metric = window_of(params, reader.days), checked_filters(params, reader).metric or OVERALL
    failures = _failures_of(reader, window, metric)
    try:
        topics, problem = _topics_of(failures), None
    except MonitorError as error:
        topics, problem = [], str(error)
    return render(
        request,
        "failing",
        **frame(reader),
        window=window,
        datasets=dataset_names(reader.registry),
        metric=metric,
        metrics={each: metric_title(each) for each in metrics_of(reader.monitor)},
        rows=failures.rows,
        total=failures.total,
        topics=topics,
        problem=problem,
    )


@dataclass(frozen=True, slots=True)
class Topic:
    keywords: list[str]  # none for the requests that resemble no other
    rows: list[Row]  # the most typical first
    counts: list[int]  # for each bar of the window
    recent: int  # how many fall in the window's last quarter
    trend: str  # rising, falling, or empty where chance could explain the change

    @property
    def examples(self) -> list[Row]:
        """One for each wording."""
        first: dict[str | None, Row] = {}
        for row in self.rows:
            first.setdefault(row["request"], row)
        return list(first.values())


@dataclass(frozen=True, slots=True)
class Failures:
    window: Window
    total: int
    rows: list[Row]  # up to MOST_FAILURES
    recent_share: float  # of all ratings: how many failures would be recent if nothing had changed


def _failures_of(reader: Reader, window: Window, metric: str) -> Failures:
    """A random draw of the requests that failed the metric, each with the judge's rationale."""
    of_metric = "FROM verdicts WHERE lower(metric) = lower($metric)"
    sql = f"""
        SELECT count(*) FILTER (rating = 'no') AS total, avg((timestamp >= $recent)::DOUBLE) AS recent_share,
            arg_min(request_id, hash(request_id), {MOST_FAILURES}) FILTER (rating = 'no') AS drawn
        {of_metric} AND rating IS NOT NULL"""
    [found] = reader.rows(sql, window, metric=metric, recent=_recent_from(window))
    if not (ids := found["drawn"]):
        return Failures(window, 0, [], 0)
    sql = f"SELECT request_id, left(rationale, {SHOWN_CHARACTERS}) AS rationale {of_metric}"
    by_id = {row["request_id"]: row for row in reader.rows(sql, window, ids=ids, metric=metric)}
    rows = reader.rows(LIST_ROWS, window, ids=ids)
    return Failures(window, found["total"], [row | by_id[row["request_id"]] for row in rows], found["recent_share"])


def _recent_from(window: Window) -> datetime:
    return window.until - (window.until - window.since) / 4


def _topics_of(failures: Failures) -> list[Topic]:
    """The largest first. Raises MonitorError if the embedding model is not to be had."""
    if not (rows := failures.rows):
        return []
    _wait_for_model()
    texts = [row["request"] or "" for row in rows]
    with ThreadPoolExecutor(4) as threads:
        vectors = np.array(list(threads.map(_vector, texts)))
    groups = sorted(_groups(vectors), key=len, reverse=True)
    vocabularies = [{stem(word): word for word in words(text) if is_content(word)} for text in texts]
    everywhere = Counter(term for vocabulary in vocabularies for term in vocabulary)
    topics = []
    for group in (group for group in groups if len(group) > 1):
        typical = [group[i] for i in np.argsort(-(vectors[group] @ vectors[group].mean(axis=0)), kind="stable")]
        keywords = _keywords([vocabularies[i] for i in typical], everywhere) or [texts[typical[0]][:40] or "no text"]
        topics.append(_topic(keywords, [rows[i] for i in typical], failures))
    loners = [rows[group[0]] for group in groups if len(group) == 1]
    return [*topics, _topic([], loners, failures)] if loners else topics


def _wait_for_model() -> None:
    """A download can take long, or hang where there is no network; it goes on while the page says so."""
    loading: Future[object] = Future()

    def load() -> None:
        try:
            loading.set_result(load_model())
        except MonitorError as error:
            loading.set_exception(error)

    threading.Thread(target=load, name="load-embedding-model", daemon=True).start()
    try:
        loading.result(MODEL_WAIT_SECONDS)
    except TimeoutError:
        raise MonitorError("The embedding model (23 MB) is still being fetched; reload in a moment.") from None


@lru_cache(maxsize=10_000)
def _vector(text: str) -> Floats:
    vector: Floats = embed([text])[0]
    return vector


def _groups(vectors: Floats) -> list[list[int]]:
    """Average linkage: join the two most alike groups until none are alike enough."""
    groups = {number: [number] for number in range(len(vectors))}
    alike = vectors @ vectors.T
    np.fill_diagonal(alike, -np.inf)
    while True:
        kept, gone = divmod(int(alike.argmax()), len(vectors))
        if alike[kept, gone] < SAME_TOPIC:
            return list(groups.values())
        mean = np.average(alike[[kept, gone]], axis=0, weights=[len(groups[kept]), len(groups[gone])])
        alike[kept], alike[:, kept] = mean, mean
        alike[gone], alike[:, gone] = -np.inf, -np.inf
        groups[kept] += groups.pop(gone)


def _keywords(vocabularies: list[dict[str, str]], everywhere: Counter[str]) -> list[str]:
    """The words that many of the group's requests use, and few others do."""
    inside = Counter(term for vocabulary in vocabularies for term in vocabulary)
    spelling = {term: word for vocabulary in reversed(vocabularies) for term, word in vocabulary.items()}
    shared = [term for term, count in inside.items() if count > 1]
    return [spelling[term] for term in sorted(shared, key=lambda t: -(inside[t] ** 2) / everywhere[t])[:_KEYWORDS]]


def _topic(keywords: list[str], rows: list[Row], failures: Failures) -> Topic:
    times, share = [row["timestamp"] for row in rows], failures.recent_share
    counts = [sum(bar.since <= time < bar.until for time in times) for bar in failures.window.bars.values()]
    recent = sum(time >= _recent_from(failures.window) for time in times)
    chances = [math.comb(len(rows), k) * share**k * (1 - share) ** (len(rows) - k) for k in range(len(rows) + 1)]
    trend = "rising" if sum(chances[recent:]) < _CHANCE else "falling" if sum(chances[: recent + 1]) < _CHANCE else ""
    return Topic(keywords, rows, counts, recent, trend)
