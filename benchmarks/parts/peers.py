"""Other tools, each in an environment of its own under build/."""

import json
import os
import subprocess
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]
REQUIREMENTS = {"phoenix": ["arize-phoenix-evals==3.9.4", "anthropic"], "mlflow": ["mlflow==3.19.0"]}
NO_TELEMETRY = {
    "PHOENIX_TELEMETRY_ENABLED": "false",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",
}


def run_peer(name, *arguments):
    """The JSON that its program prints last."""
    python = ROOT / "build" / "peers" / name / "bin" / "python"
    if not python.exists():
        venv.create(python.parents[1], with_pip=True)
    install = [python, "-m", "pip", "install", "--quiet", "--disable-pip-version-check", *REQUIREMENTS[name]]
    subprocess.run(install, check=True)
    command = [python, "-m", f"benchmarks.parts.{name}_peer", *map(str, arguments)]
    return json.loads(subprocess.check_output(command, cwd=ROOT, env=os.environ | NO_TELEMETRY).splitlines()[-1])
