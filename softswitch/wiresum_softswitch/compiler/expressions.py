"""BMv2's expressions as C++.

BMv2 computes with integers of any size, and p4c masks each result to its type. Here a sum or a
product is computed in just the limbs that its consumer keeps, which gives the same bits. Only a
comparison or a right shift needs its operands whole, and `bits` tells how wide those can be.
"""

import math
from collections.abc import Sequence

from .layout import Field, Json, Layout, UnsupportedError, limbs

_WRAPPING = {"+", "-", "*", "&", "|", "^"}
_COMPARISONS = {"==", "!=", "<", "<=", ">", ">="}
_CONNECTIVES = {"and": "&&", "or": "||"}


def _unwrap(node: Json) -> Json:
    while node.get("type") == "expression":
        node = node["value"]
    return node


def _constant(node: Json) -> int | None:
    node = _unwrap(node)
    return int(node["value"], 16) if node.get("type") == "hexstr" else None


def literal(value: int, size: int) -> str:
    parts = ", ".join(f"{value >> 64 * i & (1 << 64) - 1:#x}U" for i in range(size))
    return f"Limbs<{size}>{{{parts}}}"


def operand(code: str, width: int) -> Json:
    """A node for a value that is C++ already."""
    return {"type": "translated", "value": (code, width)}


def _resized(code: str, size: int, wanted: int) -> str:
    return code if size == wanted else f"resize<{wanted}>({code})"


class Expressions:
    """Translates within one action, whose parameters have these widths."""

    def __init__(self, layout: Layout, parameters: Sequence[int] = ()) -> None:
        self._layout = layout
        self._parameters = parameters

    def assignment(self, target: Json, source: Json) -> str:
        if target["type"] != "field":
            raise UnsupportedError(f"an assignment to '{target['type']}'")
        field = self._layout.field(target["value"])
        return f"{field.code} = {self.stored(source, field.width)};"

    def stored(self, node: Json, width: int) -> str:
        """The value as a field of this width holds it."""
        code = self.value(node, limbs(width))
        if self.bits(node) <= width or width % 64 == 0:
            return code
        return f"({code} & {literal((1 << width) - 1, limbs(width))})"

    def index(self, node: Json) -> str:
        """A value that must be whole in 64 bits."""
        if self.bits(node) > 64:
            raise UnsupportedError("an index, a key or a shift of more than 64 bits")
        return self.value(node, 1)

    def condition(self, node: Json) -> str:
        node = _unwrap(node)
        op = node.get("op")
        if node.get("type") == "bool":
            return "true" if node["value"] else "false"
        if op in _COMPARISONS:
            size = max(self._whole_limbs(node["left"]), self._whole_limbs(node["right"]))
            return f"({self.value(node['left'], size)} {op} {self.value(node['right'], size)})"
        if op in _CONNECTIVES:
            left, right = self.condition(node["left"]), self.condition(node["right"])
            return f"({left} {_CONNECTIVES[op]} {right})"
        if op == "not":
            return f"!{self.condition(node['right'])}"
        if op in ("d2b", "b2d"):
            return self.condition(node["right"])
        size = self._whole_limbs(node)
        return f"({self.value(node, size)} != {literal(0, size)})"

    def value(self, node: Json, size: int) -> str:
        """The value's lowest `size` limbs."""
        node = _unwrap(node)
        if (constant := _constant(node)) is not None:
            return literal(constant, size)
        if leaf := self._leaf(node):
            return _resized(leaf.code, limbs(leaf.width), size)
        if self.bits(node) <= 64 * (size - 1):
            narrower = self._whole_limbs(node)
            return _resized(self.value(node, narrower), narrower, size)
        if self._is_boolean(node):
            return f"uint64_t{{{self.condition(node)}}}"
        return self._operation(node, size)

    def bits(self, node: Json) -> float:
        """The most bits that the value can need. Infinite if it can be negative."""
        node = _unwrap(node)
        if (constant := _constant(node)) is not None:
            return constant.bit_length() if constant >= 0 else math.inf
        if leaf := self._leaf(node):
            return leaf.width
        if self._is_boolean(node):
            return 1
        op = node["op"]
        if op not in {"&", "|", "^", "?", "+", "*", "<<", ">>"}:
            return math.inf
        left, right = self.bits(node["left"]), self.bits(node["right"])
        if op in ("<<", ">>"):
            by = _constant(node["right"])
            if op == ">>":
                return max(1, left - (by or 0))
            return math.inf if by is None else left + by
        by_op = {"&": min(left, right), "+": max(left, right) + 1, "*": left + right}
        return by_op.get(op, max(left, right))

    def _operation(self, node: Json, size: int) -> str:
        op, left, right = node["op"], node.get("left"), node["right"]
        if op == "~":
            return f"~{self.value(right, size)}"
        if left is None:
            raise UnsupportedError(f"the operator '{op}'")
        if op == "&" and _constant(right) == (1 << 64 * size) - 1:
            return self.value(left, size)
        if op == "*" and size > 1:
            raise UnsupportedError("a product of more than 64 bits")
        if op in _WRAPPING:
            return f"({self.value(left, size)} {op} {self.value(right, size)})"
        if op == "?":
            choice = self.condition(node["cond"])
            return f"({choice} ? {self.value(left, size)} : {self.value(right, size)})"
        if op == "<<":
            return f"shift_left({self.value(left, size)}, {self.index(right)})"
        if op == ">>":
            whole = self._whole_limbs(left)
            shifted = f"shift_right({self.value(left, whole)}, {self.index(right)})"
            return _resized(shifted, whole, size)
        raise UnsupportedError(f"the operator '{op}'")

    def _whole_limbs(self, node: Json) -> int:
        bits = self.bits(node)
        if math.isinf(bits):
            raise UnsupportedError(f"the operator '{_unwrap(node).get('op')}' without a mask")
        return limbs(int(bits))

    @staticmethod
    def _is_boolean(node: Json) -> bool:
        logic = {*_COMPARISONS, *_CONNECTIVES, "not", "d2b", "b2d"}
        return node.get("type") == "bool" or node.get("op") in logic

    def _leaf(self, node: Json) -> Field | None:
        match node.get("type"):
            case None | "bool":
                return None
            case "translated":
                return Field(*node["value"])
            case "field":
                return self._layout.field(node["value"])
            case "runtime_data" | "local":
                return Field(f"arguments[{node['value']}]", self._parameters[node["value"]])
            case "lookahead":
                offset, width = node["value"]
                return Field(f"get_bits<{offset}, {width}>(pass.rest)", width)
            case other:
                raise UnsupportedError(f"an operand of type '{other}'")
