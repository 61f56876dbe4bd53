"""Made-up embeddings: the same for the same input, of unit length, and close for inputs that share words."""

import re
from array import array
from collections import Counter
from functools import lru_cache
from hashlib import shake_128
from math import hypot, sqrt
from struct import iter_unpack

from shim.wire.jsonish import encode

_WORD = re.compile(r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+")  # Chinese and Japanese have no spaces
_PLACES = 16  # that one word moves, so that two words which meet in one are still far apart
_FULL_WEIGHT = 6  # letters. Shorter words are the common ones, and say less.
_OWN_SHARE = 0.1  # of a vector, which comes from the whole text and tells it from its words in another order


def vector(text: str, size: int) -> list[float]:
    """Its numbers fit 32 bits, so that they are the same as floats and in base64."""
    noise = array("b", shake_128(encode(text)).digest(size))
    own = _scaled([number + 0.5 for number in noise], _OWN_SHARE)
    words = [0.0] * size
    for word, times in Counter(_WORD.findall(text.casefold())).items():
        weight = sqrt(times) * min(len(word), _FULL_WEIGHT)
        for place, sign in _places(word):
            words[place % size] += sign * weight
    both = [a + b for a, b in zip(_scaled(words, 1), own, strict=True)]
    return array("f", _scaled(both, 1)).tolist()


@lru_cache(maxsize=4096)
def _places(word: str) -> list[tuple[int, int]]:
    digest = shake_128(encode(word)).digest(3 * _PLACES)
    return [(place, (-1) ** coin) for place, coin in iter_unpack("<HB", digest)]


def _scaled(numbers: list[float], length: float) -> list[float]:
    factor = length / (hypot(*numbers) or 1)
    return [number * factor for number in numbers]
