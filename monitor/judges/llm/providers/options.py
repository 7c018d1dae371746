"""The settings of a request that a service may not accept, and leaving out those that it has rejected."""

import re
from collections.abc import Awaitable, Callable, Mapping

from opentelemetry.instrumentation.utils import suppress_instrumentation

from monitor.judges.base import Rejections
from monitor.judges.llm.prompt import Form, Prompt
from monitor.judges.llm.providers import CallError, Completion, Fault

_REJECTS = (Fault.REJECTED, Fault.TOO_COMPLEX)


class Options:
    def __init__(
        self, names_in_errors: Mapping[str, str], rejections: Rejections, most_schemas: int | None = None
    ) -> None:
        """`names_in_errors` has the words of an error that rejects each option.

        Forms beyond `most_schemas` different ones are asked for in words.
        """
        self._patterns = names_in_errors
        self._rejections = rejections
        self._most_schemas = most_schemas
        self._schemas: set[tuple[str, ...]] = set()

    def for_form(self, form: Form | None) -> frozenset[str]:
        options = frozenset(self._patterns) - self._rejections.options
        return options if form and self._gets_a_schema(form) else options - {"schema"}

    def learn(self, error: CallError, form: Form | None, sent: frozenset[str]) -> bool:
        """Whether the error rejects one of the options that were sent, which is then left out."""
        if error.fault is Fault.TOO_COMPLEX and form and "schema" in sent:
            self._rejections.add(Rejections(verdicts_too_many=form.verdict_count))
            return True
        if error.fault in _REJECTS:
            for name, words in self._patterns.items():
                if name in sent and re.search(words, str(error)):
                    self._rejections.options.add(name)
                    return True
        return False

    async def send(self, post: Callable[[Prompt, frozenset[str]], Awaitable[Completion]], prompt: Prompt) -> Completion:
        known_before: Rejections | None = None
        while True:
            sent = self.for_form(prompt.form)
            try:
                # The process may trace its model or HTTP calls into a monitor, which would then judge the judge.
                with suppress_instrumentation():
                    return await post(prompt, sent)
            except CallError as error:
                known = self._rejections.model_copy(deep=True)
                if self.learn(error, prompt.form, sent):
                    known_before = known_before or known
                    continue
                if known_before and error.fault in _REJECTS:
                    # Leaving it out did not help, so the error may only have quoted a trace that names the option.
                    self._rejections.options &= known_before.options
                    self._rejections.verdicts_too_many = known_before.verdicts_too_many
                raise

    def _gets_a_schema(self, form: Form) -> bool:
        too_many = self._rejections.verdicts_too_many
        if too_many and form.verdict_count >= too_many:
            return False
        if len(self._schemas) != self._most_schemas:
            self._schemas.add(form.names)
        return form.names in self._schemas
