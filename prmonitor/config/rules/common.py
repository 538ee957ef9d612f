"""What rules about several kinds of settings are made of."""

from collections.abc import Iterator

from prmonitor.config.draft import Rule, Violation, either, is_set, says
from prmonitor.config.settings import Model
from prmonitor.model.text import closest

Violations = Iterator[Violation]


def exclusive(first: str, second: str) -> Rule:
    def rule(model: Model) -> Violations:
        if is_set(model, first) and is_set(model, second):
            yield says(second, that=f"set either {first} or {second}, not both")

    return rule


def needs(key: str, other: str, hint: str = "") -> Rule:
    def rule(model: Model) -> Violations:
        if is_set(model, key) and not is_set(model, other):
            yield says(key, that=f"needs {other} beside it{hint}")

    return rule


def not_a_class(name: str, classes: tuple[str, ...]) -> str:
    if not classes:
        return "applies only when the monitor has classes"
    if meant := closest(name, classes):
        return f"not one of the classes; did you mean {meant}?"
    return f"expected one of the classes ({either(classes)})"
