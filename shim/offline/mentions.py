"""The things that a text mentions: names, paths, addresses and ids."""

import re

from shim.text import WORD

URL = re.compile(r"\bhttps?://[^\s<>\"'`)\]]*[\w/=]")
EMAIL = re.compile(r"(?<![\w.+-])[\w.+-]++@[\w-]+(?:\.[\w-]+)+")
DATE = re.compile(r"\b\d{4}-\d\d-\d\d\b")
NUMBER = re.compile(r"(?<![\w.-])-?\d{1,15}(?:\.\d{1,15})?(?![\w-]|\.\d)")
ID = re.compile(r"(?<![\w./-])(?=[A-Za-z_-]*+\d)\w++(?:-\w++)*+(?!\.\w)")
_PATH_WORD = re.compile(r"(?<![\w./~@:<-])[\w./~-]++(?![@(]|://)")
_FILE = re.compile(r"(?:\w\w|/\w|^\w(?=\.\w\w)|^)\.[A-Za-z]\w{0,7}$")
_FOLDER = re.compile(r"^(?:~|\.\.?)?/\w|\w/$")
_NAME = re.compile(r"\b[A-ZÀ-Þ][\w-]++(?: (?:of |de |van )?[A-ZÀ-Þ][\w-]++){0,3}")
# With a capital, these only begin a sentence.
_COMMON = frozenset(
    """a after all also an and are as at because before but by can could did do does each every for from had
    has have he hello her here hi his how however if in is it its let many my no not now of on once one or our
    please she since so some tell that the their then there these they this those to today was we were what
    when where which while who why will with would yes yesterday you your""".split()
)


def paths(text: str) -> list[re.Match[str]]:
    """A match may end with the full stop of its sentence."""
    found = []
    for word in _PATH_WORD.finditer(text):
        path = word[0].rstrip(".")
        if _FILE.search(path) or _FOLDER.search(path):
            found.append(word)
    return found


def is_file(path: str) -> bool:
    return bool(_FILE.search(path))


def names(text: str, opening_sentences: bool = True) -> list[str]:
    """Words with capitals, once each. `opening_sentences`: a lone word counts there too."""
    found = []
    for match in _NAME.finditer(text):
        words = match[0].split()
        before = text[max(0, match.start() - 3) : match.start()].rstrip(" ")
        opens = before[-1:] in ("", ".", "!", "?", "\n")
        if words[0].lower() in _COMMON or (opens and not opening_sentences):
            del words[0]
        if words:
            found.append(" ".join(words))
    return list(dict.fromkeys(found))


def topics(text: str) -> list[str]:
    """Its names, and then its other words, the longest first."""
    found = names(text)
    known = _COMMON | set(" ".join(found).lower().split())
    words = [word for word in dict.fromkeys(WORD.findall(text)) if word.lower() not in known]
    return found + sorted(words, key=len, reverse=True)
