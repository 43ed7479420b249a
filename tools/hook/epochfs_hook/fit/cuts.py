"""The pieces of a text that scripts put into a path: a stem, a directory, what surrounds a word."""

from __future__ import annotations

import re
from typing import Iterator, Optional, Sequence, Tuple

from .formulas import cut, tidy
from .holdings import Term

_Cut = Tuple[str, Optional[int], Optional[int]]  # separator, start, stop

_WORD = re.compile(r"[^\W_]+")
_MAX_MARKERS = 4
_DIRECTORIES: list[_Cut] = [
    *(("/", -count, None) for count in (1, 2, 3, 4)),
    *(("/", None, -count) for count in (1, 2, 3)),
    ("/", -2, -1),
    ("/", -3, -2),
    ("/", 1, None),
]
_ENDINGS: list[_Cut] = [
    (".", None, -1),
    (".", None, -2),
    *((mark, None, stop) for mark in "_-" for stop in (-1, 1, -2, 2)),
    ("_", 1, None),
]
_CHARACTERS: list[_Cut] = [
    ("", start, start + count) for count in (1, 2, 3, 4) for start in (0, count, 2 * count)
]


def pieces_of(term: Term, targets: Sequence[str]) -> Iterator[Term]:
    """Those that each example's target contains. The term's values are of type str."""
    if tidy(term.values[0]) != term.values[0] and term.values[0]:
        term = term.then("tidy", (), cost=0.5)
    words = _WORD.findall(term.values[0])
    if not any(word in targets[0] for word in words):
        return
    if _fits(term.values, targets):
        yield term
    yield from _cuts(term, _ENDINGS, targets, 3)
    yield from _cuts(term, _CHARACTERS, targets, 5)
    first = term.values[0]
    outer = [(each, 3.0) for each in _DIRECTORIES] if "/" in first else []
    outer += [(each, 2.0) for each in _around_markers(term.values, words, targets)]
    seen = {first, ""}
    for setting, cost in sorted(outer, key=lambda each: each[1]):
        piece = cut(first, *setting)
        if piece not in seen or setting[0] != "/":
            seen.add(piece)
            shorter = term.then("cut", setting, cost=cost)
            if _fits(shorter.values, targets):
                yield shorter
            if setting[2] is None:
                yield from _cuts(shorter, _ENDINGS, targets, 3)
    if "." in first and not _fits(term.values, targets):
        yield from _cuts(term.then("cut", _ENDINGS[0], cost=3), [("_", -1, None)], targets, 4)


def _cuts(term: Term, settings: list[_Cut], targets: Sequence[str], cost: float) -> Iterator[Term]:
    first, target = term.values[0], targets[0]
    for setting in settings:
        if setting[0] in first:
            piece = cut(first, *setting)
            if piece and piece != first and piece in target:
                shorter = term.then("cut", setting, cost=cost)
                if _fits(shorter.values, targets):
                    yield shorter


def _around_markers(texts: list[str], words: list[str], targets: Sequence[str]) -> Iterator[_Cut]:
    """A word that every text has and its target lacks was replaced, as "images" is by "masks"."""
    markers = [
        word
        for word in dict.fromkeys(reversed(words))
        if not word.isdigit()
        and all(whole.count(word) > target.count(word) for whole, target in zip(texts, targets))
    ]
    for word in markers[:_MAX_MARKERS]:
        # The more of its surroundings, the fewer other names contain it by chance.
        forms = (f"/{word}/", f"_{word}", f"{word}/", word)
        marker = next(form for form in forms if all(form in whole for whole in texts))
        if f".{word}" in texts[0]:  # an extension may differ between samples
            continue
        yield marker, None, -1
        # The last directory may be a class that the examples share. A base name is safer.
        tails = [cut(whole, marker, -1, None) for whole in texts]
        if "/" not in marker[-1] + tails[0] or any("/" in tail[1:] for tail in tails):
            yield marker, -1, None
        if texts[0].count(marker) > 1:
            yield from ((marker, None, 1), (marker, -2, -1))


def _fits(pieces: list[str], targets: Sequence[str]) -> bool:
    return all(piece and piece in target for piece, target in zip(pieces, targets))
