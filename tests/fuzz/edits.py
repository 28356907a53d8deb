"""Inputs that are nearly right, since those reach deepest into a parser."""

import re

from hypothesis import strategies as st

ODD_WORDS = [
    *("", " ", "\n", "\0", "-", ".", "..", "/", "%", ":", ",", "=", "@", '"', "[", "]", "{", "}"),
    *("0", "-1", "1e9", "nan", "inf", "true", "٣", "²", "9" * 20, "9" * 5000, "x" * 300),
    *("\N{KELVIN SIGN}", "\N{LATIN SMALL LETTER LONG S}", "\N{GREEK SMALL LETTER MU}", "\udcff"),
]


def words_of(text):
    return re.findall(r"[A-Za-z]+|\d+|.", text, re.DOTALL)


@st.composite
def edited_text(draw, *examples):
    words = words_of(draw(st.sampled_from(examples)))
    known = sorted({word for example in examples for word in words_of(example)})
    new = st.sampled_from(known) | st.sampled_from(ODD_WORDS) | st.text(max_size=2)
    for _ in range(draw(st.integers(1, 3))):
        at = draw(st.integers(0, len(words)))
        words[at : at + draw(st.integers(0, 2))] = draw(st.lists(new, max_size=2))
    return "".join(words)


@st.composite
def edited_bytes(draw, examples, within=128):
    """Most edits fall `within` the first bytes, where the headers are."""
    data = bytearray(draw(examples))
    for _ in range(draw(st.integers(0, 3))):
        at, new = draw(st.integers(0, min(within, len(data)))), draw(st.binary(max_size=4))
        data[at : at + len(new)] = new
    cut, more = draw(st.none() | st.integers(0, len(data))), draw(st.sampled_from([0, 0, 1, 9000]))
    return bytes(data[:cut]) + bytes(more)


ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers(-2, 3) | st.integers() | st.floats() | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=2),
    max_leaves=4,
)


@st.composite
def edited_json(draw, value):
    """With one part, at any depth, replaced or left out."""
    if not isinstance(value, dict | list) or draw(st.integers(0, 5)) == 5:
        return draw(ANY_JSON)
    value = value.copy()
    key = draw(st.sampled_from(list(value) if isinstance(value, dict) else range(len(value))))
    if draw(st.integers(0, 5)) == 5:
        del value[key]
    else:
        value[key] = draw(edited_json(value[key]))
    return value
