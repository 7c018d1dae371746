"""Tells the sentences that assert something from courtesies, questions and admissions of ignorance."""

import re

from monitor.judges.local.embedding import encode
from monitor.judges.local.heads import Head, Reading
from monitor.judges.local.text import numbers, sentences, terms, words
from monitor.metrics.verdicts import Rating

_SOURCE = r"(?:passages?|documents?|documentation|docs|context|articles?|sources?|text|knowledge base|search results?)"
_NUMBERED = r" #?\d{1,2}\b(?:(?:,| and|, and| &) \d{1,2}\b){0,9}"
_CITATION = re.compile(
    rf"\[(?:\^|[a-z]{{1,10}}[ :]?)?\d{{1,3}}(?:, ?\d{{1,3}}){{0,9}}\]|【[^】]{{0,60}}】|(?<=\])\([^)\s]{{1,300}}\)"
    rf"|\((?:source|see):? [^)]{{1,120}}\)|\*\*"
    rf"|\b(?:passage|document|doc|source|step|chunk|option|method)s?{_NUMBERED}"
    rf"|\b(?:according to|based on|as (?:\w+ )?in|from) (?:the |our |my |this |these )?(?:\w+ ){{0,2}}?"
    rf"(?:{_SOURCE}|information|policy|records|help cent\w+|what i (?:found|can see))\b"
    rf"(?:{_NUMBERED}| provided| given)?"
    rf"|\b(?:the|our|this) (?:provided |given )?{_SOURCE}(?: also)? (?:say|state|mention|note|explain|discusse)s?\b",
    re.IGNORECASE,
)
_FILLER = re.compile(
    r"\b(?:i(?:['’]m| am) afraid|(?:the )?(?:good|great|bad) news(?: is)?|(?:keep|bear) in mind|(?:please )?note that"
    r"|be aware|heads[- ]up|in (?:short|summary|other words)|it (?:looks|seems) like|(?:make|be) sure|feel free"
    r"|i(?:['’]d| would)? (?:recommend|suggest|found|can see|can confirm))\b",
    re.IGNORECASE,
)
_DECLINES = re.compile(
    r"\b(?:i|we)(?: m| am| re| are| was| do| did| could| have| really| just| still| currently| honestly){0,3} "
    r"(?:not|unable to)(?: able to| seem to| really)? (?:know|sure|certain|find|found|see|say|tell|answer|help|assist"
    r"|provide|give|share|confirm|determine|locate|access|understand|comply|do that|discuss|advise"
    r"|have (?:\w+ ){0,3}(?:information|details?|access|answers?|data|context|anything)|have that)\b"
    r"|\b(?:unable|not possible|impossible) to (?:answer|determine|provide|say)\b|\bno idea\b|^not sure\b"
    r"|\bnot (?:\w+ly )?(?:mentioned|specified|stated|be (?:answered|determined))\b|\banswer not be\b"
    r"|\b(?:no|not enough|insufficient) (?:\w+ )?(?:information|mention)\b|\b(?:found|have) nothing\b"
    rf"|\b{_SOURCE}(?: \w+){{0,3}} not (?:\w+ )?"
    r"(?:say|mention|cover|contain|provide|specify|include|address|state|give)"
    r"|\bnot (?:\w+ly )?(?:(?:covered|included|available|found|listed|provided|given|addressed|present|described) )?"
    rf"(?:in|by) (?:the|our|my) (?:\w+ )?{_SOURCE}|\boutside (?:of )?(?:my|what i)\b"
)
_COURTESY_WORDS = """
absolutely afraid afternoon ahead amazing answer apologies apologise apologize appreciate ask asking assist assistance
assistant awesome best brief bye care certainly chat check cheers clarify clarifies clear come concern confusion
contacting correct course day dear definitely delighted detail enjoy evening excellent far feedback feel fine follow
found free frustrating frustration glad good goodbye great greetings happy hear help helpful hesitate hey hope
inconvenience info information issue kind look lovely luck lot meet moment morning news nice night patience perfect
pleasure problem query question quick reach regards right see short sincerely soon summary take team time today touch
trouble understand useful wait way weekend welcome wish wonderful worries anytime
"""
_COURTESY = frozenset(terms(_COURTESY_WORDS))
_OFFER = re.compile(
    r"^(?:please |just )?(?:let (?:me|us) know|feel free|do not hesitate|i hope|hope (?:this|that)|thanks? (?:you )?for"
    r"|(?:i m |i am |we re |we are )?(?:\w+ )?sorry (?:to hear|for|about|that you|you)|i apologi[sz]e for"
    r"|i (?:\w+ )?understand (?:how|your|that you|you)|(?:i m|i am|i d be|i would be) (?:happy|glad|here) to"
    r"|(?:i m|i am) (?:an? |your |the )(?:\w+ ){0,3}(?:assistant|bot)|let me (?:check|look|see|help|find)"
    r"|if you (?:have|need) (?:any|more|further|other)\w* (?:\w+ )?(?:questions|help|assistance|else)"
    r"|(?:always )?(?:consult|check with|(?:talk|speak) (?:to|with)) (?:a|your) (?:\w+ ){0,2}"
    r"(?:doctor|physician|pharmacist|provider|lawyer|advis[eo]r|professional)"
    r"|(?:hi|hello|hey|dear|thanks|good (?:morning|afternoon|evening))(?: \w+){0,2}$)"
)
_REFERRAL = re.compile(
    r"^(?:please |you (?:could|may|might|can) (?:want to |wish to )?|i (?:d |would )?(?:suggest|recommend) )?"
    r"(?:try )?(?:contact|ask|reach|check|consult|rephras|speak|talk)"
)
_CODE_BLOCK = re.compile(r"```.*?```", re.DOTALL)
_CONTRAST = re.compile(r"(?:,? \b(?:but|however|although)\b,?|;) ", re.IGNORECASE)


def declines(sentence: str) -> bool:
    return bool(_DECLINES.search(" ".join(words(sentence))))


def is_courtesy(sentence: str) -> bool:
    if any(map(str.isdigit, sentence)):
        return False
    return _COURTESY.issuperset(terms(sentence)) or bool(_OFFER.match(" ".join(words(sentence))))


def _is_heading(sentence: str) -> bool:
    bare = sentence.rstrip("*")
    introduces = len(terms(bare)) <= 4 or {"here", "following", "follows", "steps"} & set(words(bare))
    return sentence.startswith("#") or (bare.endswith(":") and bool(introduces))


def claims_in(response: str) -> list[str]:
    """The distinct sentences that evidence should support, without their citation marks. Code is none."""
    found = []
    declined = False
    for sentence in dict.fromkeys(sentences(_CODE_BLOCK.sub("\n", response))):
        if sentence.endswith("?") or _is_heading(sentence):
            continue
        # "I don't know, but it is probably free" still claims something.
        for part in _CONTRAST.split(sentence) if declines(sentence) or is_courtesy(sentence) else [sentence]:
            claim = _CITATION.sub("", part).replace("()", "").strip(" ,")
            if declines(part):
                declined = True
            elif not is_courtesy(claim) and not (declined and _is_referral(claim)):
                found.append(claim)
    return found


def without_filler(claim: str) -> str:
    return _FILLER.sub("", claim)


def read_tone(sentence: str) -> Reading:
    """The features for the head that recognises small talk, which has too many forms for a list of phrases."""
    marks = {"exclaims": float(sentence.endswith("!")), "length": min(len(terms(sentence)), 10) / 10}
    return Reading([marks | encode(sentence).features()], [sentence])


def is_small_talk(sentence: str, head: Head) -> Rating | None:
    """Whether the sentence is small talk, or None if the head cannot tell."""
    return "no" if numbers(sentence) else head.decide(read_tone(sentence)).rating


def _is_referral(sentence: str) -> bool:
    return bool(_REFERRAL.match(" ".join(words(sentence)))) and not any(map(str.isdigit, sentence))
