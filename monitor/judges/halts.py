"""Why judging halts. A cause's summary tells on-call what to do; what the service said goes in a halt's detail."""

from typing import TypeAlias

from monitor.errors import Cause, Problem

Halt: TypeAlias = Problem  # why a pass of the judge ended early

NO_KEY = Cause(
    "judge",
    "The judge has no key or credentials that it can use, so judging has halted. "
    "Set them in the environment of the process that runs the monitor.",
)
KEY_REFUSED = Cause(
    "judge",
    "The judge's service refuses its key, so judging has halted. "
    "The key may have expired or been revoked, or may lack access to the model.",
)
UNKNOWN_MODEL = Cause(
    "judge",
    "The judge's service does not know the model or the address, so judging has halted. "
    "The model may have been retired; check judge.model and judge.base_url.",
)
BAD_SETTING = Cause(
    "judge",
    "A setting of the judge is missing or is rejected, so judging has halted. `monitor status` names it.",
)
NO_PRICE = Cause(
    "judge",
    "No price is known for the judge's model, so its budget cannot be kept and judging has halted. "
    "Check judge.model, or set judge.price.",
)
NO_LOCAL_MODEL = Cause(
    "judge",
    "The local judge's model cannot be loaded, so judging has halted. "
    "Let the machine download it once, or set MONITOR_LOCAL_MODEL_DIR.",
)
BILLING = Cause("judge", "The judge's account cannot pay, so judging has halted. Add credit, or raise its spend limit.")
RATE_LIMIT = Cause(
    "judge",
    "The judge stays rate limited, so judging has halted. Raise the account's rate limit, or lower sample.",
)
OUTAGE = Cause(
    "judge",
    "The judge's service stays unavailable, so judging has halted until it is back. "
    "Check its status page, the network and judge.base_url.",
)
UNUSABLE_REPLIES = Cause(
    "judge",
    "The judge gave no usable verdict on many requests in a row, so judging has halted. "
    "Check judge.model and judge.base_url; the error_message columns of evaluated_traces say more.",
)
BUDGET = Cause("budget", "The judge's budget is spent.")

TRANSIENT = (RATE_LIMIT, OUTAGE)  # these often end by themselves
HELD_UP = Cause(None, "The judge's service is busy or unavailable. The next run tries again.")  # until they repeat
