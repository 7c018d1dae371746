"""Every benchmark that needs no outside data, or the named ones: python -m benchmarks [NAME...]"""

import pkgutil
import subprocess
import sys
from pathlib import Path

NEED_LABELLED_DATA = {"risk_sampling"}

modules = [module.name for module in pkgutil.iter_modules([str(Path(__file__).parent)]) if not module.ispkg]
failed = []
for name in sys.argv[1:] or [name for name in modules if name[0] != "_" and name not in NEED_LABELLED_DATA]:
    print(f"\n## {name}", flush=True)
    # A process each, so that one's memory and caches do not count for the next.
    if subprocess.run([sys.executable, "-m", f"benchmarks.{name}"], check=False).returncode:
        failed.append(name)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
