"""Functions of the kind that users name in custom_metrics."""

import ast
import asyncio
import os
import re
import sys


def literal(trace):
    """Returns the value that the response spells."""
    print("noise that must not be taken for an answer")
    return ast.literal_eval(trace.response)


async def matches(trace, reference):
    await asyncio.sleep(0)
    return trace.response == reference


def numpy_bool(trace):
    import numpy

    return numpy.float32(len(trace.response)) > 3


def misbehaves(trace):
    match trace.response.split()[0]:
        case "raise":
            raise KeyError("price")
        case "exit":
            sys.exit(3)
        case "crash":
            os._exit(1)
        case "hang":
            re.fullmatch("(a+)+", "a" * 99 + "b")  # holds the interpreter's lock, so no thread could survive it
    return True
