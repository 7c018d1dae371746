"""Installed as `monitor.py`: imports the package `monitor` from the folder of agent-monitor-tracer.

The Tracer's files are kept out of the folder `monitor`, so that agent-monitor can be installed beside them and either
distribution can be upgraded or removed without harm to the other. Where both are installed, agent-monitor is imported.
"""

import runpy
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

full_packages = (Path(entry, "monitor") for entry in sys.path if Path(entry, "monitor/tracing/__init__.py").is_file())
own = Path(__file__).with_name("agent_monitor_tracer") / "monitor"
folder = next((package for package in full_packages if package != own), own)

spec = spec_from_file_location("monitor", folder / "__init__.py")
sys.modules["monitor"] = package = module_from_spec(spec)
spec.loader.exec_module(package)

if __name__ == "__main__":
    runpy.run_module("monitor", run_name="__main__")
