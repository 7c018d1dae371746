from types import SimpleNamespace as N

from monitor.registry import alerts


def rules_of(registry, m):
    with registry.read() as db:
        return [
            N(
                endpoint_name=m.endpoint_name,
                alert=s.name,
                condition="",
                state=s.state,
                since=s.since,
                value=s.value,
                detail=s.detail,
                link=None,
                channels=[],
                silenced_until=None,
                undelivered=0,
            )
            for s in alerts.states(db, m.id).values()
        ]


def alarms(registry, ms):
    return [r for m in ms for r in rules_of(registry, m) if r.state in ("TRIGGERED", "ERROR")]


def events(registry, m, most):
    return []


def firings(registry, m, window, most):
    return []
