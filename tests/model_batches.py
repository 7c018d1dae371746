"""The Message Batches endpoints of the model server, as `model_server.batches`.

batches.auto_end = False                     # batches run until batches.end(); by default they end when first polled
batches.end(outcome=lambda call: "expired" if "slow" in call.prompt else None)        # or "canceled"
model_server.fail(error(529), when="poison")               # faults apply to items too; an HTTP error is "errored"
batches.fail("create", error(500), after=True)             # the batch is created, but the caller is not told
batches.fail("results", Fault(drop=True))                  # also "list", "retrieve" and "cancel"; once, or `times`
batches.all                                  # each has .id, .calls (by custom_id) and .results (None while it runs)
"""

import json
import re
from dataclasses import dataclass, field
from datetime import UTC, datetime, timedelta

from aiohttp import web

PATH = "/{prefix:.*}v1/messages/batches"
OUTCOMES = ("succeeded", "errored", "canceled", "expired")


@dataclass
class Batch:
    id: str
    calls: dict
    created_at: datetime = field(default_factory=lambda: datetime.now(UTC))
    results: list | None = None
    cancelled: bool = False
    archived: bool = False

    def describe(self):
        kinds = [line["result"]["type"] for line in self.results or ()]
        running = "canceling" if self.cancelled else "in_progress"
        counts = {kind: kinds.count(kind) for kind in OUTCOMES} | {"processing": len(self.calls) - len(kinds)}
        return {
            "id": self.id,
            "type": "message_batch",
            "created_at": self.created_at.isoformat(),
            "expires_at": (self.created_at + timedelta(days=1)).isoformat(),
            "archived_at": self.created_at.isoformat() if self.archived else None,
            "processing_status": running if self.results is None else "ended",
            "request_counts": counts,
            "results_url": None if self.results is None else "http://127.0.0.1:0/past-the-gateway",
        }


class Batches:
    def __init__(self, server, make_call, error):
        self.all = []
        self.auto_end = True
        self._server, self._make_call, self._error = server, make_call, error
        self._faults = []

    def fail(self, endpoint, fault, *, times=1, after=False):
        self._faults.append({"endpoint": endpoint, "fault": fault, "times": times, "after": after})

    def end(self, batch=None, outcome=lambda call: None):
        for each in [batch] if batch else self.all:
            if each.results is None:
                results = [
                    {"custom_id": name, "result": self._result(each, c, outcome)} for name, c in each.calls.items()
                ]
                each.results = results[::-1]

    def add_routes(self, router):
        router.add_post(PATH, self._endpoint("create", self._create))
        router.add_get(PATH, self._endpoint("list", self._list))
        router.add_get(PATH + "/{id}", self._endpoint("retrieve", self._retrieve))
        router.add_get(PATH + "/{id}/results", self._endpoint("results", self._results))
        router.add_post(PATH + "/{id}/cancel", self._endpoint("cancel", self._cancel))

    def _result(self, batch, call, outcome):
        if kind := outcome(call) or (batch.cancelled and "canceled"):
            return {"type": kind}
        fault = self._server.fault_for(call)
        if fault.status != 200:
            return {"type": "errored", "error": fault.body}
        return {"type": "succeeded", "message": self._server.message(call, fault, self._server.is_cached(call))}

    def _endpoint(self, name, work):
        async def handle(request):
            rule = next((r for r in self._faults if r["endpoint"] == name and r["times"] > 0), None)
            batch = next((each for each in self.all if each.id == request.match_info.get("id")), None)
            if fault := self._server.bad_key(request.headers):
                return await self._server.respond(request, fault)
            if "id" in request.match_info and batch is None:
                return await self._server.respond(request, self._error(404, "No such batch."))
            if rule is None:
                return await work(request, batch)
            rule["times"] -= 1
            if rule["after"]:
                await work(request, batch)
            return await self._server.respond(request, rule["fault"])

        return handle

    async def _create(self, request, _):
        items = (await request.json())["requests"]
        headers = {name.lower(): value for name, value in request.headers.items()}
        calls = {item["custom_id"]: self._make_call(item["params"], headers) for item in items}
        if not 0 < len(calls) == len(items) or not all(re.fullmatch(r"[a-zA-Z0-9_-]{1,64}", name) for name in calls):
            return await self._server.respond(request, self._error(400, "custom_id must be unique and well formed"))
        self.all.append(Batch(f"msgbatch_{len(self.all)}", calls))
        return web.json_response(self.all[-1].describe())

    async def _list(self, request, _):
        rest = sorted(self.all, key=lambda batch: batch.created_at, reverse=True)
        if after := request.query.get("after_id"):
            rest = rest[[batch.id for batch in rest].index(after) + 1 :]
        page = [self._polled(batch) for batch in rest[: int(request.query.get("limit", 20))]]
        ends = {"first_id": page[0]["id"], "last_id": page[-1]["id"]} if page else {}
        return web.json_response({"data": page, "has_more": len(rest) > len(page), **ends})

    async def _retrieve(self, request, batch):
        return web.json_response(self._polled(batch))

    async def _cancel(self, request, batch):
        batch.cancelled = True
        return web.json_response(batch.describe())

    async def _results(self, request, batch):
        if batch.results is None or batch.archived:
            return await self._server.respond(request, self._error(404, "The batch has no results."))
        return web.Response(text="".join(json.dumps(line, ensure_ascii=False) + "\n" for line in batch.results))

    def _polled(self, batch):
        if self.auto_end:
            self.end(batch)
        return batch.describe()
