"""Retention and `forget`, with the registry in PostgreSQL and the tables on S3."""

from datetime import timedelta

import pytest
import sqlalchemy as sa
from pyarrow.fs import FileSelector

from monitor import add_feedback, forget, refresh_monitor
from monitor.common import s3
from monitor.pipeline.between_runs import prepare_local_inboxes
from monitor.registry.database import Registry
from monitor.registry.schema import metadata
from tests.helpers import NAME, append, row, watch
from tests.pipeline.helpers import keep_running
from tests.privacy.helpers import deliver, files_holding, readable, span
from tests.privacy.test_forget import SESSION, TRACE, WORDS, ids, private

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("shared")]


def everything_kept(bucket):
    files, root = s3.locate(bucket)
    names = [found.path for found in files.get_file_info(FileSelector(root, recursive=True)) if found.is_file]
    with Registry().read() as db:
        rows = [db.execute(sa.select(table)).all() for table in metadata.tables.values()]
    return b"".join(readable(s3.S3Path(s3.SCHEME + name).read_bytes()) for name in names) + str(rows).encode()


def test_forgetting_and_expiring(log, home, s3_bucket, model_server, travel):
    watch(log, retention_days=7)
    for some in ([private(1), row(1, age=timedelta(days=6.9))], [private(2), private(3, timestamp="never"), row(2)]):
        append(log, some)
        refresh_monitor(NAME)
    for request_id in ("r-zelda-1", "r1"):
        add_feedback(NAME, request_id, "safety", "no", f"On {request_id}")
    keep_running(travel, days=4)
    assert refresh_monitor(NAME).ok and ids() == ["r-zelda-1", "r-zelda-2", "r2"]
    deliver(home, span(TRACE, 2, 1, input_value="zelda", session_id=SESSION))
    prepare_local_inboxes(Registry())
    deliver(home, span(TRACE, 3, 1, input_value="zelda"))
    assert b"zelda" in everything_kept(s3_bucket)

    assert forget(NAME, session_ids=SESSION).requests == 2
    kept = everything_kept(s3_bucket)
    assert b"Question 2?" in kept and b"zelda" not in kept and b"On r1" not in kept
    assert files_holding(home, *WORDS) == [] and refresh_monitor(NAME).ok and ids() == ["r2"]
