"""Bringing the published table up to date."""

from monitor.pipeline.run import Run


def publish(run: Run) -> None:
    if run.monitor.config.publish:
        run.report.add_problem("Publishing is not built yet.")
