import subprocess
import sys
from pathlib import Path

import pytest


@pytest.mark.slow
def test_damaged_input_stops_nothing_and_fits_in_memory(tmp_path, faults):
    words = [sys.executable, "-m", "tests.e2e.fuzz", tmp_path / "logs", str(faults)]
    ran = subprocess.run(words, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=faults * 60)
    assert ran.returncode == 0, ran.stderr[-5000:]
