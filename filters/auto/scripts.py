"""Splitting text of any script into words, and into n-grams where no spaces part the words.

Chinese, Japanese, Thai, Lao, Khmer and Burmese have no spaces, and Korean joins particles to its
words. With no dictionary, a word there shows as the short runs of letters that it is made of.
"""

import re
import unicodedata
from collections.abc import Iterator

# Hangul's letters, the Southeast Asian scripts, kana, Han, and Hangul's syllables.
_UNSPACED = (
    "\u1100-\u11ff\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u3005-\u3007\u3040-\u30fa\u30fc-\u31ff"
    "\u3400-\u9fff\U00020000-\U000323af\uac00-\ud7ff"
)
_FIRST_SYLLABLE = "\u3400"  # from here on, one character may be a whole word
# The vowel signs and the like from Hebrew to Southeast Asia, at which `\w` would end a word.
_MARKS = "".join(c for c in map(chr, range(0x590, 0x1D00)) if unicodedata.category(c)[0] == "M")

# These scripts, and the full-width, half-width and joined forms that stand for other characters.
_WITH_VARIANTS = re.compile("[\u0590-\u1cff\u3000-\u9fff\uf900-\ufdff\ufe70-\ufefc\uff00-\uffef]+")
# Hebrew and Arabic are written with their vowels or without.
_OPTIONAL = re.compile("[\u0591-\u05bd\u05bf\u05c1\u05c2\u05c7\u0640\u064b-\u065f\u0670]")
_RUN = re.compile(f"(?:(?![{_MARKS}\\d])[{_UNSPACED}][{_MARKS}]*)+")
_LETTER = re.compile(f".[{_MARKS}]*")
_WORD_OR_SIGN = re.compile(f"[\\w{_MARKS}]+|[^\\w\\s]")


def split(text: str) -> tuple[Iterator[str], list[str]]:
    """The words and signs in lower case, and apart from those the runs that have no spaces."""
    runs = []
    if not text.isascii():
        text = _WITH_VARIANTS.sub(lambda found: unicodedata.normalize("NFKC", found[0]), text)
        text = _OPTIONAL.sub("", text)
        runs, text = _RUN.findall(text), _RUN.sub(" ", text)
    return (found[0] for found in _WORD_OR_SIGN.finditer(text.lower())), runs


def n_grams(run: str) -> Iterator[tuple[int, str]]:
    """Each with its n. Of syllables, ones and pairs. Letters say less, so pairs and triples."""
    letters = _LETTER.findall(run)
    for at, letter in enumerate(letters):
        is_syllable = letter >= _FIRST_SYLLABLE
        if is_syllable or len(letter) > 1 or len(letters) == 1:
            yield 1, letter
        for n in (2,) if is_syllable else (2, 3):
            if at + n <= len(letters):
                yield n, "".join(letters[at : at + n])
