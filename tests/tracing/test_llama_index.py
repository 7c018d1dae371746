import asyncio
import sys

import pytest

from monitor import ConfigError, refresh_monitor, update_monitor
from monitor.traces.spans.stored import spans_of
from monitor.tracing import LlmMetadata, Tracer, TraceType, dropped_spans, flush, instrument_llama_index
from monitor.tracing.active import captured
from tests.helpers import rows
from tests.tracing.helpers import endpoints, only, traces, traces_in

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::DeprecationWarning")]  # it takes seconds to import

FACTS = {"Refunds take five days.", "Shipping is free."}
ANSWER = "text text text"


@pytest.fixture
def index():
    from llama_index.core import Document, MockEmbedding, Settings, VectorStoreIndex
    from llama_index.core.llms import CompletionResponse, MockLLM
    from llama_index.core.llms.callbacks import llm_completion_callback
    from llama_index.core.node_parser import SentenceSplitter
    from openinference.instrumentation.llama_index import LlamaIndexInstrumentor

    class Model(MockLLM):
        @llm_completion_callback()
        def stream_complete(self, prompt, formatted=False, **options):
            """MockLLM's own last chunk lacks the last word."""
            return (CompletionResponse(text=ANSWER[: at + 1], delta=letter) for at, letter in enumerate(ANSWER))

    instrument_llama_index()
    instrument_llama_index()
    Settings.llm, Settings.embed_model = Model(max_tokens=3), MockEmbedding(embed_dim=8)
    documents = [Document(text=fact) for fact in FACTS]
    yield VectorStoreIndex(SentenceSplitter(chunk_size=200, chunk_overlap=20).get_nodes_from_documents(documents))
    LlamaIndexInstrumentor().uninstrument()


def ancestors(trace_text, name):
    """The names above the first span with this name, from the root down."""
    by_id = {span.span_id: span for span in spans_of(trace_text)}
    span, names = next(span for span in by_id.values() if span.name == name), []
    while span.parent_id:
        span = by_id[span.parent_id]
        names.insert(0, span.name)
    return names


def summary(got):
    return got.request, got.response and got.response.strip(), {chunk.content for chunk in got.chunks}, got.error


def memory():
    """The default one leaves a database connection open."""
    from llama_index.core.memory import ChatMemoryBuffer

    return ChatMemoryBuffer.from_defaults(tokenizer_fn=str.split)


async def read_chat(engine):
    return [piece async for piece in (await engine.astream_chat("How long?")).async_response_gen()]


async def read_query(engine):
    return [piece async for piece in (await engine.aquery("How long?")).async_response_gen()]


def test_building_an_index_is_not_a_request(index):
    assert endpoints() == [] and not dropped_spans()


@pytest.mark.parametrize(
    "use",
    [
        lambda index: index.as_query_engine().query("How long?"),
        lambda index: asyncio.run(index.as_query_engine().aquery("How long?")),
        lambda index: list(index.as_query_engine(streaming=True).query("How long?").response_gen),
        lambda index: index.as_chat_engine(chat_mode="context", memory=memory()).chat("How long?"),
        lambda index: list(
            index.as_chat_engine(chat_mode="context", memory=memory()).stream_chat("How long?").response_gen
        ),
        lambda index: list(index.as_chat_engine(memory=memory()).stream_chat("How long?").response_gen),
        lambda index: asyncio.run(read_chat(index.as_chat_engine(memory=memory()))),
        lambda index: asyncio.run(read_query(index.as_query_engine(streaming=True))),
    ],
)
def test_a_query_with_no_block_is_a_request(index, use):
    use(index)
    assert summary(only()) == ("How long?", ANSWER, FACTS, None)


def test_a_wrapped_engine_and_a_hybrid_pipeline_end_up_judged(index, model_server):
    def wrapped(question):
        with Tracer(trace_type="Chatbot") as chatbot_trace:
            answer = index.as_query_engine(similarity_top_k=5).query(question).response
            chatbot_trace.set_parameters(answer)
            chatbot_trace.track(event_name="bot", input=question, response=answer, model="gpt-4o-mini")

    async def hybrid(question):
        with Tracer(trace_type=TraceType.QUERY) as query_trace:
            with Tracer(trace_type=TraceType.NODE_PARSING) as nodes_trace:
                nodes = index.as_retriever().retrieve(question)
                nodes_trace.set_parameters("\n".join(node.get_content() for node in nodes))
            with Tracer(trace_type=TraceType.LLM) as llm_trace:
                await asyncio.sleep(0)
                llm_trace.set_parameters(output=ANSWER, metadata=LlmMetadata(model="gpt-4o-mini"))
            query_trace.track(event_name="bot", input=question, response=ANSWER)

    wrapped("Wrapped?")
    asyncio.run(hybrid("Hybrid?"))
    assert flush() and endpoints() == ["bot"]
    update_monitor("bot", {"sample": 1, "metrics": ["groundedness"]})
    refresh_monitor("bot")
    judged = rows(
        'select request, response, len(retrieved_context), "response/llm_judged/groundedness/rating", trace '
        "from evaluated_traces order by timestamp"
    )
    assert [row[:4] for row in judged] == [("Wrapped?", ANSWER, 2, "yes"), ("Hybrid?", ANSWER, 2, "yes")]
    assert ancestors(judged[0][4], "RetrieverQueryEngine.query") == ["Chatbot"]
    assert ancestors(judged[1][4], "VectorIndexRetriever.retrieve") == ["QUERY", "NODE_PARSING"]
    assert ancestors(judged[1][4], "LLM") == ["QUERY"]


@pytest.mark.parametrize("with_app_provider", [False, True])
def test_a_block_inside_llama_index_holds_the_llama_index_steps_inside_it(index, app_provider, with_app_provider):
    from llama_index.core.retrievers import BaseRetriever

    class Outer(BaseRetriever):
        def _retrieve(self, query_bundle):
            with Tracer("mine"):
                return index.as_retriever().retrieve(query_bundle)

    if with_app_provider:
        app_provider()
    with Tracer("AGENT"):
        Outer().retrieve("How long?")
    above = ancestors(only().trace, "VectorIndexRetriever.retrieve")
    assert above == ["AGENT", "Outer.retrieve", "Outer._retrieve", "mine"]


def test_concurrent_queries_keep_apart_and_a_capture_takes_its_own(index):
    async def query(question):
        with Tracer(input=question):
            await index.as_query_engine().aquery(question)

    async def evaluated():
        with captured() as spans:
            await index.as_query_engine().aquery("Captured?")
        return spans

    async def main():
        return (await asyncio.gather(evaluated(), *(query(f"Q{number}?") for number in range(5))))[0]

    assert [summary(got) for got in traces_in(asyncio.run(main()))] == [("Captured?", ANSWER, FACTS, None)]
    assert [[f"Q{number}?" in got.trace for number in range(5)].count(True) for got in traces()] == [1] * 5
    assert len({got.span_count for got in traces()}) == 1


def test_without_the_packages_the_error_says_what_to_install(monkeypatch):
    monkeypatch.setitem(sys.modules, "llama_index.core", None)
    with pytest.raises(ConfigError, match="pip install llama-index-core openinference-instrumentation-llama-index"):
        instrument_llama_index()
