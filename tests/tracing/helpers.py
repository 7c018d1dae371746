"""What the inbox holds, read as a run reads it."""

import subprocess
import sys
import textwrap
from collections import defaultdict

from monitor.common import inbox
from monitor.common.home import home_path
from monitor.traces.spans.assembly import trace_from_spans
from monitor.traces.spans.stored import spans_of
from monitor.traces.spans.tree import in_tree_order
from monitor.tracing import Tracer, flush


def ask(question="Why?", answer="Because.", **details):
    with Tracer("AGENT") as agent:
        return agent.track(input=question, response=answer, **details)


def endpoints():
    flush()
    return sorted(inbox.endpoints(home_path(), except_folders=set()))


def spans(endpoint="default"):
    flush()
    return [span for file in inbox.Inbox(home_path(), endpoint).files() for span in spans_of(file.read_text())]


def traces_in(found):
    by_trace = defaultdict(list)
    for span in sorted(found, key=lambda span: span.start_ns):
        by_trace[span.trace_id].append(span)
    return [trace_from_spans(group) for group in by_trace.values()]


def traces(endpoint="default"):
    return traces_in(spans(endpoint))


def only(endpoint="default"):
    [trace] = traces(endpoint)
    return trace


def tree(trace_text):
    """The names of the spans, indented by depth."""
    return [" " * depth + span.name for span, depth in in_tree_order(spans_of(trace_text))]


def attributes(name, endpoint="default"):
    [span] = [span for span in spans(endpoint) if span.name == name]
    return span.attributes


def run_script(folder, code):
    script = folder / "app.py"
    script.write_text(textwrap.dedent(code))
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=120, check=False)
    assert done.returncode == 0, done.stderr
    return done
