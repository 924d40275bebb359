"""What counts as a word, and as the same question."""

UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}ー\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
"""Scripts that put no spaces between words."""


def same_text(text: str) -> str:
    """Text without the case and spacing that do not make it a different question."""
    return " ".join(text.casefold().split())
