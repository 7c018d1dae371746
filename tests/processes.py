"""`monitor serve` in a process of its own, and waiting for what it does."""

import re
import subprocess
import sys
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path


@dataclass
class Daemon:
    process: subprocess.Popen
    log: Path
    url: str


def eventually(look, seconds=60):
    """The first true value of `look()`."""
    deadline = time.monotonic() + seconds
    while not (found := look()):
        assert time.monotonic() < deadline, f"still {found!r} after {seconds} s"
        time.sleep(0.1)
    return found


@contextmanager
def serving(folder, *arguments, **options):
    log = folder / f"serve-{time.monotonic_ns()}.log"
    words = [sys.executable, "-m", "monitor", "serve", "--port", "0", *arguments]
    with log.open("w") as output, subprocess.Popen(words, stdout=output, stderr=output, **options) as process:

        def address():
            assert process.poll() is None, log.read_text()
            return re.search(r"Serving .* at (http://\S+)", log.read_text())

        try:
            yield Daemon(process, log, eventually(address)[1])
        finally:
            process.kill()
