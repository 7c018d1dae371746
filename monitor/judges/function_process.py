"""The process that calls a user's function: pickled traces come in, and a line of JSON goes out for each."""

import asyncio
import faulthandler
import inspect
import os
import pickle
import pkgutil
import sys
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, BinaryIO

import orjson

from monitor.traces.cells.jsontext import clean

_LONGEST_TEXT = 2000
_ORPHAN_SECONDS = 30.0  # past its timeout, after which a call ends itself: the run that would end it was killed
_RATINGS = {"yes": True, "no": False}


def serve(calls: BinaryIO, answer: Callable[[dict[str, Any]], None]) -> None:
    path, sys.path[:], seconds = pickle.load(calls)
    try:
        function = pkgutil.resolve_name(path)
        takes_reference = "reference" in inspect.signature(function).parameters
    except (Exception, SystemExit) as error:
        return answer({"error": _describe(error)})
    answer({})
    with asyncio.Runner() as loop:  # one for all calls, since a function may keep an async client
        while True:
            trace, reference = pickle.load(calls)
            faulthandler.dump_traceback_later(seconds + _ORPHAN_SECONDS, exit=True)
            try:
                value = function(trace, reference=reference) if takes_reference else function(trace)
                outcome = _read(loop.run(_awaited(value)) if inspect.isawaitable(value) else value)
            except BaseException as error:
                outcome = {"error": f"raised {_describe(error)}"}
            faulthandler.cancel_dump_traceback_later()
            sys.stdout.flush()
            answer(outcome)


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def _read(value: Any) -> dict[str, Any]:
    if isinstance(value, Mapping):
        rating, score, rationale = _plain(value.get("rating")), _plain(value.get("score")), value.get("rationale")
        well_formed = "rating" in value or "score" in value
    else:
        rating, score = (value, None) if isinstance(value := _plain(value), bool | str) else (None, value)
        rationale, well_formed = None, True
    passes = _RATINGS.get(rating.strip().lower(), rating) if isinstance(rating, str) else rating
    is_score = isinstance(score, int | float) and 0 <= score <= 1
    if not (well_formed and isinstance(passes, bool | None) and (score is None or is_score)):
        allowed = 'a bool, "yes" or "no", a score from 0 to 1, None, or a mapping with a rating or a score'
        return {"error": f"returned {_short(repr(value), 100)}, and not {allowed}"}
    return {
        "passes": passes,
        "score": None if score is None else float(score),
        "rationale": None if rationale is None else _short(str(rationale)),
    }


def _plain(value: Any) -> Any:
    return value.item() if getattr(value, "shape", None) == () else value  # a scalar of NumPy or the like


def _describe(error: BaseException) -> str:
    return _short(f"{type(error).__name__}: {error}", 300).rstrip(".: ")


def _short(text: str, longest: int = _LONGEST_TEXT) -> str:
    return clean(text if len(text) <= longest else f"{text[:longest]}…")


def main() -> None:
    # What the function prints or reads must not mix with our messages, nor with a command's JSON output.
    with os.fdopen(os.dup(0), "rb") as calls, os.fdopen(os.dup(1), "wb", buffering=0) as answers:
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)

        def answer(outcome: dict[str, Any]) -> None:
            answers.write(orjson.dumps(outcome, option=orjson.OPT_APPEND_NEWLINE))

        with suppress(EOFError, BrokenPipeError):
            serve(calls, answer)


if __name__ == "__main__":
    main()
