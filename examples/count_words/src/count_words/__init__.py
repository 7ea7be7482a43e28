"""Counts the words of a text."""

from pathlib import Path

from count_words._core import count


def count_keywords(text: str) -> int:
    """Return the number of words, apart from common ones such as "the"."""
    common = Path(__file__).with_name("common.txt").read_text().split()
    return count(" ".join(word for word in text.split() if word.lower() not in common))
