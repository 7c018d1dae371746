"""Whether each retrieved chunk helps to answer the request."""

from monitor.metrics.base import A_REQUEST, QUESTION, Metric, Requirement, has_chunk_text

_RUBRIC = """\
The verdict chunk_N rates <chunk n="N">. Does that chunk hold information that helps to answer the latest request, \
read in the light of earlier turns?
- "yes" if any part of it answers some of the request, gives a fact needed on the way to the answer, or shows that \
the request's premise is false.
- "no" if it only shares words or a general topic with the request, concerns another product, person or period, or \
is only navigation and boilerplate. If the request needs no information, as with a greeting, no chunk is relevant.
- Rate each chunk alone. Its position, its repeating another chunk, and whether the response used it do not matter.
- Where the trace has no chunk N, give an empty rationale and "no"."""

_CHUNKS = Requirement(lambda trace, _: has_chunk_text(trace), "No retrieved chunks were logged.", "retrieved_context")

METRIC = Metric(
    name="chunk_relevance",
    rubric=_RUBRIC,
    reads=(*QUESTION, "chunk"),
    requires=(_CHUNKS, A_REQUEST),
    excused_by_cuts=("request",),  # and a cut in the rated chunk itself
    root_cause_rank=10,  # poor retrieval explains an ungrounded answer, and not the other way round
    column_prefix="retrieval",
    per_chunk=True,
    usual=True,
)
