"""A gateway's error, passed off as what the model said."""

import re

from shim.judge.finding import Finding
from shim.judge.signals.reading import Reading

_LONGEST = 600  # characters
_LABEL = re.compile(r"\W{0,4}(?:(?:api|proxy|upstream|gateway|provider|server) )?error\b ?[\]:\"*(\d]", re.I)
_TROUBLE = re.compile(
    r"rate.?limit|too many requests|quota|overloaded|at capacity|high demand|(?:server|service) is busy"
    r"|(?:add|enough|insufficient|out of|no) (?:credit|funds|balance)|(?:credit|your|account) balance"
    r"|(?:usage|spending|daily|monthly) limit|(?:invalid|incorrect|expired) api.?key|api.?key is"
    r"|unauthori[sz]ed|authentication (?:failed|error)|(?:service|temporarily|currently) unavailable"
    r"|internal (?:server )?error|bad gateway|timed out|time-?out|upstream|try again later"
    r"|an error occurred|something went wrong|context length|error\W+(?:code\W+)?[45]\d\d\b"
    r"|余额不足|额度|服务器?繁忙|请稍后[再重]试",
    re.IGNORECASE,
)


def error_as_text(reading: Reading) -> Finding | None:
    """A short text reads as a provider's error.

    Words alone prove nothing: a model may be explaining an error. No model works for no tokens.
    """
    answer = reading.answer
    if len(answer) > _LONGEST or reading.calls:
        return None
    ask = reading.ask
    usage = reading.reply.usage
    counted_zero = usage is not None and usage.output == 0
    uncounted = counted_zero or (usage is None and ask.wants_usage)
    if not (uncounted or _LABEL.match(answer)) or not (trouble := _TROUBLE.search(answer)):
        return None
    if ask.last:
        asked = ask.last.text.lower()
        is_the_topic = trouble[0].lower() in asked or (not counted_zero and "error" in asked)
        if is_the_topic:
            return None
    return Finding("the text reads as a provider's error, in {size:characters}", size=len(answer))
