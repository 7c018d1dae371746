"""A retrieval chatbot, traced with blocks."""

import asyncio

from monitor.tracing import EmbeddingMetadata, LlmMetadata, Tracer, TraceType

PASSAGES = ["Refunds take five days.", "Shipping is free."]
TREE = ["AGENT", " TOOL", " RETRIEVER", "  EMBEDDING", " TOOL", " LLM"]


class Chatbot:
    def llm(self, prompt):
        with Tracer(trace_type=TraceType.LLM) as llm_trace:
            output = f"Answer to {prompt.splitlines()[-1]}"
            metadata = LlmMetadata(model="gpt-4o-mini", tokenCount={"prompt": 100, "completion": 20})
            llm_trace.set_parameters(output=output, metadata=metadata)
            return output

    def embed(self, text):
        with Tracer(trace_type=TraceType.EMBEDDING) as embedding_trace:
            vector = [0.5] * 1536
            embedding_trace.set_parameters(output=vector, metadata=EmbeddingMetadata(model="text-embedding-3-small"))
            return vector

    def retrieve(self, text):
        with Tracer(trace_type=TraceType.RETRIEVER) as retriever_trace:
            self.embed(text)
            retriever_trace.set_parameters(PASSAGES)
            return PASSAGES

    def search(self, text):
        with Tracer(trace_type=TraceType.TOOL) as tool_trace:
            tool_trace.set_parameters(f"Top result for {text}")
            return text

    def format(self, passages, question):
        with Tracer(trace_type=TraceType.TOOL) as tool_trace:
            prompt = "\n".join([*passages, question])
            tool_trace.set_parameters(prompt)
            return prompt

    def query(self, question):
        with Tracer(trace_type=TraceType.AGENT) as agent_trace:
            output = self.llm(self.format(self.retrieve(self.search(question)), question))
            agent_trace.set_parameters(output)
            return agent_trace.track(event_name="Chatbot", model="gpt-4o-mini", input=question, response=output)

    async def aquery(self, question):
        with Tracer(trace_type=TraceType.AGENT) as agent_trace:
            topic = self.search(question)
            await asyncio.sleep(0)
            passages = await asyncio.to_thread(self.retrieve, topic)
            output = self.llm(self.format(passages, question))
            agent_trace.set_parameters(output)
            return agent_trace.track(event_name="Chatbot", model="gpt-4o-mini", input=question, response=output)
