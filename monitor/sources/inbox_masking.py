"""Masking the spans that wait in an inbox. A masked file's name says by which settings, so none is masked twice."""

from collections.abc import Callable
from pathlib import PurePath

from monitor.common.inbox import Inbox, InboxFile
from monitor.errors import BadRowError
from monitor.privacy.redact import Redactor
from monitor.sources.inbox import deliveries
from monitor.traces.cells.jsontext import to_json


def is_masked(file: InboxFile, redactor: Redactor) -> bool:
    return file.name == masked_name(file, redactor)


def masked_name(file: InboxFile, redactor: Redactor) -> str:
    arrival_and_id = PurePath(file.name).stem.split("-")[:2]
    return "-".join([*arrival_and_id, redactor.fingerprint]) + (".waiting" if file.suffix == ".waiting" else ".json")


def masked_content(file: InboxFile, redactor: Redactor) -> bytes:
    content = file.read_bytes()
    if is_masked(file, redactor):
        return content
    try:
        masked = [(at, redactor.text(to_json(spans), spans=True)) for at, spans in deliveries(file, content)]
    except BadRowError:  # it stays damaged, for a run to set aside
        return redactor.text(content.decode(errors="replace")).encode()
    if file.suffix == ".waiting":
        return f"[{','.join(f'[{at},{spans}]' for at, spans in masked)}]".encode()
    return masked[0][1].encode()


def mask_inbox(inbox: Inbox, redactor: Redactor, interrupted: Callable[[], bool]) -> None:
    """No run may be reading the inbox meanwhile.

    A crash can leave a file beside its masked copy. The next pass writes the same copy again, so no span is doubled.
    """
    for file in inbox.files():
        if is_masked(file, redactor):
            continue
        if interrupted():
            return
        try:
            content = masked_content(file, redactor)
        except FileNotFoundError:  # another process handed it on to the shared inbox
            continue
        inbox.replace(file, masked_name(file, redactor), content)
