"""Parse a hypothesis into linear conditions. The text is never run.

    hypothesis  chain ("&" chain)*
    chain       "(" hypothesis ")"  |  sum (relation sum)+
    sum         product (("+" | "-") product)*
    product     factor (("*" | "/") factor)*
    factor      ("+" | "-")* (number | name | name "[" label "]" | "(" sum ("," sum)* ")")

A vector's name, or a list in brackets, stands for each of its elements in turn.
"""

import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NoReturn, Protocol

from bayesevidence.arrays import check_size
from bayesevidence.errors import EvidenceError
from bayesevidence.wording import listed

MAX_CHARACTERS = 20_000
MAX_CONDITIONS = 1000
MAX_DEPTH = 40  # Of brackets.
MAX_LABEL_BRACKETS = 8  # Closing brackets that are tried as the end of a label.
CANCELLED = 1e-12  # Of the weights that were added, as in 0.1 * a + 0.2 * a - 0.3 * a.
RELATIONS = ("<", "<=", "=", ">=", ">")
SPELLINGS = {"==": "=", "≤": "<=", "≥": ">=", "&&": "&", "−": "-", "×": "*"}
NUMBER = re.compile(r"(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?", re.ASCII)
OPERATOR = re.compile(r"<=|>=|==|&&|[-+*/(),&<>=≤≥−×]")
WORD = re.compile(r"`[^`]*`|[\w.:]+|!=|\S")
ALTERNATIVES = "Make each alternative a hypothesis of its own, or pass a function to restricted."
HINTS = {
    "|": ALTERNATIVES,
    "or": ALTERNATIVES,
    ";": ALTERNATIVES,
    "and": "Join conditions with &.",
    "!=": "To test that two values differ, compare their equality with the row 'unconstrained'.",
    "abs": "Write an interval as -0.1 < delta < 0.1.",
}
NOT_LINEAR = "Only sums of parameters times numbers can be written. Make the rest a Deterministic."

Element = tuple[str, int]  # A parameter's name, and a place in its flattened array.


class Names(Protocol):
    """What a hypothesis may mention."""

    @property
    def names(self) -> Sequence[str]: ...

    def contrasts(self, name: str, label: str | None) -> list["Contrast"]:
        """The element with that label, or all the elements."""


@dataclass(frozen=True)
class Contrast:
    """constant + Σ weight × element."""

    weights: dict[Element, float]
    constant: float = 0.0

    def __add__(self, other: "Contrast") -> "Contrast":
        weights = dict(self.weights)
        for element, weight in other.weights.items():
            weights[element] = weights.get(element, 0.0) + weight
            if abs(weights[element]) <= CANCELLED * abs(weight):
                del weights[element]
        return Contrast(weights, self.constant + other.constant)

    def __sub__(self, other: "Contrast") -> "Contrast":
        return self + other.times(-1)

    def times(self, factor: float) -> "Contrast":
        weights = {element: factor * weight for element, weight in self.weights.items() if factor}
        return Contrast(weights, factor * self.constant)


@dataclass(frozen=True)
class Condition:
    """That a contrast is ">", ">=" or "=" zero. If it `can_tie`, zero has a probability."""

    contrast: Contrast
    relation: str
    can_tie: bool = False
    unit: float = 1.0

    @property
    def is_strict(self) -> bool:
        """Without ties, >= is as good as >."""
        return self.relation == ">" or (self.relation == ">=" and not self.can_tie)

    @property
    def is_sharp(self) -> bool:
        """Whether it has probability zero, so that the prior must be conditioned on it."""
        return self.relation == "=" and not self.can_tie

    def opposites(self) -> list["Condition"]:
        """The ways in which it can fail."""
        relation = ">=" if self.relation == ">" else ">"
        below = Condition(self.contrast.times(-1), relation, self.can_tie, self.unit)
        return [below, replace(self, relation=">")] if self.relation == "=" else [below]


@dataclass(frozen=True)
class Token:
    """An operator, or with the `kind` "value" the contrasts that a name or number stands for."""

    kind: str
    start: int
    value: Sequence[Contrast] = ()


def parse(text: Any, known: Names) -> list[Condition]:
    """The conditions that a hypothesis states, all of which must hold."""
    if not isinstance(text, str) or not text.strip():
        raise EvidenceError(f"A hypothesis must be text such as 'a < b = c', not {text!r}.")
    check_size("Its length", len(text), MAX_CHARACTERS, "Name a contrast with a Deterministic.")
    parser = Parser(text, [*tokens(text, known), Token("end", len(text))])
    conditions = parser.hypothesis()
    parser.expect("end", "& or the end")
    check_count(len(conditions))
    return conditions


def check_count(n_conditions: int) -> None:
    check_size("The number of conditions", n_conditions, MAX_CONDITIONS, "Name fewer elements.")


def tokens(text: str, known: Names) -> Iterator[Token]:
    """Names may hold any character, as 1|subject and C(dose) do, so the longest match is taken."""
    by_length = sorted(known.names, key=len, reverse=True)
    place = 0
    while place < len(text):
        if text[place].isspace():
            place += 1
            continue
        name, end = _name_at(text, place, by_length)
        number = NUMBER.match(text, place)
        if name is not None and not (number and number.end() >= end):
            value, end = _elements(text, name, end, known)
            yield Token("value", place, value)
        elif number:
            end = number.end()
            yield Token("value", place, [Contrast({}, float(number[0]))])
        elif operator := OPERATOR.match(text, place):
            end = operator.end()
            yield Token(SPELLINGS.get(operator[0], operator[0]), place)
        else:
            _refuse_word(text, place, known.names)
        place = end


def _name_at(text: str, place: int, names: Sequence[str]) -> tuple[str | None, int]:
    for name in names:
        for written in (name, f"`{name}`"):
            end = place + len(written)
            if text.startswith(written, place) and not re.match(r"\w\w", text[end - 1 : end + 1]):
                return name, end
    return None, place


def _elements(text: str, name: str, end: int, known: Names) -> tuple[list[Contrast], int]:
    """What a name stands for, with its label if one follows, and where that ends."""
    if not text[end:].lstrip().startswith("["):
        return known.contrasts(name, None), end
    opening = text.index("[", end)
    errors = []
    # A label may hold brackets of its own, as the bin (0, 5] does.
    closings = [place for place in range(opening, len(text)) if text[place] == "]"]
    for closing in closings[:MAX_LABEL_BRACKETS]:
        try:
            return known.contrasts(name, text[opening + 1 : closing]), closing + 1
        except EvidenceError as error:
            errors.append(error)
    raise errors[0] if errors else EvidenceError(f"The [ after {name} is never closed.")


def _refuse_word(text: str, place: int, names: Sequence[str]) -> NoReturn:
    match = WORD.match(text, place)
    assert match
    word = match[0]
    if word.lower() in HINTS:
        raise EvidenceError(f"{word!r} cannot be used. {HINTS[word.lower()]}")
    if word == "^" or text[match.end() :].startswith("("):
        raise EvidenceError(
            f"{word!r} is not a parameter, which are {listed([*names])}. {NOT_LINEAR}"
        )
    raise EvidenceError(f"There is no parameter {word!r}. Choose from {', '.join(names)}.")


class Parser:
    """Recursive descent, with one method for each rule of the grammar."""

    def __init__(self, text: str, found: list[Token]) -> None:
        self.text = text
        self.tokens = found
        self.place = 0
        depth = 0
        for token in found:
            depth += (token.kind == "(") - (token.kind == ")")
            check_size("The depth of its brackets", depth, MAX_DEPTH, "Multiply some out.")

    def take(self, *kinds: str) -> Token | None:
        token = self.tokens[self.place]
        self.place += token.kind in kinds
        return token if token.kind in kinds else None

    def expect(self, kind: str, wanted: str) -> Token:
        return self.take(kind) or self.fail(wanted)

    def fail(self, wanted: str) -> NoReturn:
        rest = self.text[self.tokens[self.place].start :]
        where = f"before {rest[:30]!r}" if rest else "at the end"
        raise EvidenceError(f"Expected {wanted} {where}. Write it as in 'a < b = 2 * c & d > 0'.")

    def hypothesis(self) -> list[Condition]:
        conditions = self.chain()
        while self.take("&"):
            conditions += self.chain()
        return conditions

    def chain(self) -> list[Condition]:
        if self.brackets_hold_relation():
            self.take("(")
            conditions = self.hypothesis()
            self.expect(")", ")")
            return conditions
        conditions = []
        left = self.sum()
        while token := self.take(*RELATIONS):
            right = self.sum()
            larger, smaller = (right, left) if "<" in token.kind else (left, right)
            relation = token.kind.replace("<", ">")
            for difference in each_pair(Contrast.__sub__, larger, smaller):
                conditions.append(Condition(checked(difference), relation))
            check_count(len(conditions))
            left = right
        return conditions or self.fail("<, = or >")

    def brackets_hold_relation(self) -> bool:
        depth = 0
        for token in self.tokens[self.place :]:
            depth += (token.kind == "(") - (token.kind == ")")
            if depth <= 0:
                break
            if token.kind in RELATIONS:
                return True
        return False

    def sum(self) -> list[Contrast]:
        total = self.product()
        while token := self.take("+", "-"):
            operation = Contrast.__add__ if token.kind == "+" else Contrast.__sub__
            total = each_pair(operation, total, self.product())
        return total

    def product(self) -> list[Contrast]:
        total = self.factor()
        while token := self.take("*", "/"):
            if token.kind == "*" and self.take("*"):
                raise EvidenceError(NOT_LINEAR)
            total = each_pair(multiplied if token.kind == "*" else divided, total, self.factor())
        return total

    def factor(self) -> list[Contrast]:
        sign = 1
        while token := self.take("+", "-"):
            sign *= -1 if token.kind == "-" else 1
        if self.take("("):
            found = self.sum()
            while self.take(","):
                found += self.sum()
            self.expect(")", ")")
        else:
            found = list(self.expect("value", "a parameter or a number").value)
        return [each.times(sign) for each in found]


def each_pair(
    operation: Callable[[Contrast, Contrast], Contrast],
    left: Sequence[Contrast],
    right: Sequence[Contrast],
) -> list[Contrast]:
    if len(left) > 1 and len(right) > 1:
        raise EvidenceError(
            "Both sides have several elements, which could be meant in step or in every pair. "
            "Name the elements of one side, as in 'after > before[0]'."
        )
    return [operation(a, b) for a in left for b in right]


def multiplied(a: Contrast, b: Contrast) -> Contrast:
    if a.weights and b.weights:
        raise EvidenceError(NOT_LINEAR)
    return a.times(b.constant) if a.weights else b.times(a.constant)


def divided(a: Contrast, b: Contrast) -> Contrast:
    if b.weights or not b.constant:
        raise EvidenceError(NOT_LINEAR if b.weights else "It divides by zero.")
    return a.times(1 / b.constant)


def checked(contrast: Contrast) -> Contrast:
    if not all(map(math.isfinite, (contrast.constant, *contrast.weights.values()))):
        raise EvidenceError("Its numbers must be finite.")
    if not contrast.weights:
        raise EvidenceError("One of its comparisons depends on no parameter. Remove it.")
    return contrast
