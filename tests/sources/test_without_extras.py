"""A plain install has no PostgreSQL driver, and reads its other sources all the same."""

import subprocess
import sys


def test_the_readers_of_sources_load_without_psycopg():
    program = "import sys; sys.modules['psycopg'] = None; import monitor.sources.kinds"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
