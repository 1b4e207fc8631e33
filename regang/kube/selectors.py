"""Evaluates label selectors."""

from collections.abc import Mapping

from regang.kube.meta import PartialStruct


class Requirement(PartialStruct):
    """One entry of `matchExpressions`."""

    key: str = ""
    operator: str = ""
    values: tuple[str, ...] = ()

    def admits(self, value: str | None) -> bool:
        """Returns whether a label's value, None if it is absent, meets the requirement."""
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                return self._compares(value)
        return False

    def _compares(self, value: str) -> bool:
        # Python reads 1_000 as a number, and Go does not.
        if "_" in value + self.values[0]:
            return False
        try:
            difference = int(value) - int(self.values[0])
        except ValueError:
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


class LabelSelector(PartialStruct):
    """A label selector. An empty one matches everything."""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[Requirement, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        return self.match_labels.items() <= labels.items() and all(
            requirement.admits(labels.get(requirement.key))
            for requirement in self.match_expressions
        )
