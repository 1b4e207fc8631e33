"""Parses the dashboard's filter, and matches it against what the page lists.

Each item's facts are one string, with a line for each value, so that a term is a single search
even among 100,000 pods.
"""

import re
from collections import defaultdict
from collections.abc import Container, Iterable

FIELDS = ("node", "namespace", "workflow", "pod", "gang", "rule", "cause", "status", "product")

# A line starts with the mark of its field. Free text has a mark that no `field:` term asks for.
_MARKS = {name: chr(0xE000 + index) for index, name in enumerate((*FIELDS, "text"))}
_ALIASES = {"ns": "namespace", "wf": "workflow"}
_TERM = re.compile(r'(?P<not>-)?(?:(?P<field>[a-z]+)[:=])?(?:"(?P<whole>[^"]*)"?|(?P<word>\S*))')


def facts(**values: str | Iterable[str]) -> str:
    """Encodes what an item can be found by. The keywords are `FIELDS` and `text`."""
    lines = (
        f"{_MARKS[field]}{value}\n"
        for field, given in values.items()
        for value in ((given,) if isinstance(given, str) else given)
        if value
    )
    return "".join(lines).lower()


class Query:
    """A filter. An item must match every term, except that values of one field are alternatives."""

    def __init__(self, text: str, nodes: Container[str] = ()) -> None:
        """A word that is among `nodes` means that node, so that gpu-1 does not find gpu-10."""
        self.hint = ""
        """Tells of a field that does not exist. Such a term is searched for as text."""
        self._excluded: list[str] = []
        wanted: dict[str, list[str]] = defaultdict(list)
        for term in _TERM.finditer(text.lower()):
            group, needles = self._read(term, nodes)
            (self._excluded if term["not"] else wanted[group]).extend(needles)
        self._wanted = [needles for needles in wanted.values() if needles]

    def __bool__(self) -> bool:
        return bool(self._wanted or self._excluded)

    def matches(self, item: str) -> bool:
        has = item.__contains__
        for needles in self._wanted:
            if not any(map(has, needles)):
                return False
        return not any(map(has, self._excluded))

    def _read(self, term: re.Match[str], nodes: Container[str]) -> tuple[str, list[str]]:
        """Returns the term's group of alternatives, and the strings that it looks for."""
        field, value = term["field"], term["whole"] or term["word"] or ""
        field = _ALIASES.get(field, field)
        if not field and value in nodes:
            field = "node"
        if field in FIELDS:
            values = filter(None, value.split(","))
            return field, [_MARKS[field] + (v[:-1] if v[-1] == "*" else f"{v}\n") for v in values]
        if field:
            self.hint = f"There is no field {field}. The fields are {', '.join(FIELDS)}."
            value = term[0].removeprefix("-")
        value = value.strip("*")
        return f" {value}", [value] if value else []
