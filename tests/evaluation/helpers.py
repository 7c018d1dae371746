"""Items and apps to evaluate."""

from monitor import evaluate
from monitor.tracing import LlmMetadata, Tracer, TraceType


def items(count, **cells):
    return [{"id": str(n), "question": f"Question {n}?", "answer": f"Reference {n}."} | cells for n in range(count)]


def echo(question):
    return f"About {question}"


def agent(question):
    with Tracer(TraceType.TOOL, name="look_up", input=question) as tool:
        tool.set_parameters(output=f"The record for {question}")
    with Tracer(TraceType.LLM, input=question) as model:
        counts = {"prompt": 100, "completion": 20}
        model.set_parameters("Here it is.", LlmMetadata(model="gpt-4o-mini", tokenCount=counts))
    return "Here it is."


def answers(app, data=None, **settings):
    """The rows of an evaluation that needs no judge."""
    return evaluate(items(1) if data is None else data, app, [], **settings).rows.to_dicts()


def wrong_on(*numbers, crashes=()):
    def app(question):
        number = int(question.removeprefix("Question ").rstrip("?"))
        if number in crashes:
            raise RuntimeError("out of order")
        return f"{'WRONG' if number in numbers else 'Right'} {number}."

    return app
