"""One pass over every monitor, with reading and judging on Spark's executors. Schedule it every 15 minutes:

    spark-submit --master yarn jobs/spark_job.py [NAME]

The driver needs MONITOR_HOME, or the shared registry and tables. The executors need agent-monitor, a way to the
source files, and the judge's key in their own environment. docs/scaling.md has the details.
"""

import sys

from monitor.cli import main

sys.argv[1:1] = ["run", "--engine", "spark"]
main()
