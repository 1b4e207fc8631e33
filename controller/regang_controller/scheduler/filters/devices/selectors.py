"""Compiles and evaluates CEL device selectors. The library is imported for the first of them."""

import functools
import importlib
import importlib.util
import re
import sys
from collections import defaultdict
from typing import Any

from regang.kube.dra import Device, DeviceAttribute
from regang_controller.scheduler.filters.devices import cel_values

_LIBRARY = "cel_expr_python"
_POSSIBLE_DOMAIN = re.compile(r"[a-z0-9][-a-z0-9.]*")
_NAME_AFTER_DOT = re.compile(r"(?:attributes|capacity)\.(\w+)")


class Selector:
    """One expression. `unsupported` says why it cannot be evaluated, if so."""

    def __init__(self, expression: str) -> None:
        self.unsupported = ""
        if not available():
            python = f"{sys.version_info.major}.{sys.version_info.minor}"
            self.unsupported = f"cel-expr-python is not installed for Python {python}"
            return
        try:
            self._program = _environment().compile(expression)
        except RuntimeError as error:
            self.unsupported = re.sub(r"^.*?<input>:\d+:\d+: | \(in container.*", "", _line(error))
        self._domains = _POSSIBLE_DOMAIN.findall(expression) + _NAME_AFTER_DOT.findall(expression)

    def evaluate(self, variable: dict[str, Any]) -> bool | str:
        """Returns whether the device matches, or the text of the error."""
        if self.unsupported:
            return self.unsupported
        if isinstance(result := self._run(variable), bool):
            return result
        # Kubernetes reads an unknown domain as an empty map, though `in` does not find it.
        empty: dict[str, Any] = {domain: {} for domain in (*self._domains, variable["driver"])}
        filled = {part: empty | variable[part] for part in ("attributes", "capacity")}
        return self._run(variable | filled)

    def _run(self, variable: dict[str, Any]) -> bool | str:
        try:
            result = self._program.eval(data={"device": variable})
        except RuntimeError as error:
            return _line(error)
        if result.type().name() == "ERROR":
            return _line(result.value())
        return value if isinstance(value := result.value(), bool) else "the result is not a bool"


@functools.cache
def available() -> bool:
    """Whether the CEL library is installed. It has no build for some versions of Python."""
    return importlib.util.find_spec(_LIBRARY) is not None


@functools.lru_cache(maxsize=256)
def compiled(expression: str) -> Selector:
    """Returns the selector for an expression."""
    return Selector(expression)


def variable_of(driver: str, device: Device) -> dict[str, Any]:
    """Builds the value of `device`. Raises ValueError if the driver published one out of range."""
    attributes: defaultdict[str, dict[str, object]] = defaultdict(dict)
    capacity: defaultdict[str, dict[str, object]] = defaultdict(dict)
    for qualified, attribute in device.attributes.items():
        domain, _, name = qualified.rpartition("/")
        if (value := _value_of(attribute)) is not None:
            attributes[domain or driver][name] = value
    for qualified, amount in device.capacity.items():
        domain, _, name = qualified.rpartition("/")
        capacity[domain or driver][name] = cel_values.quantity(str(amount.value))
    return {
        "driver": driver,
        "attributes": dict(attributes),
        "capacity": dict(capacity),
        "allowMultipleAllocations": device.allow_multiple_allocations,
    }


def _value_of(attribute: DeviceAttribute) -> object:
    if attribute.version is not None:
        return cel_values.semver(attribute.version)
    if attribute.string is not None:
        return attribute.string
    return attribute.boolean if attribute.integer is None else attribute.integer


def _line(error: object) -> str:
    return re.sub(r"^[A-Z_]+: | \[[A-Z_]+\]$", "", str(error).partition("\n")[0])[:120]


@functools.cache
def _environment() -> Any:
    cel = importlib.import_module(f"{_LIBRARY}.cel")
    extensions = [
        getattr(importlib.import_module(f"{_LIBRARY}.ext.ext_{name.lower()}"), f"Ext{name}")()
        for name in ("Bindings", "Lists", "Optional", "Strings")
    ]
    kind = cel.Type
    types = {str: kind.STRING, bool: kind.BOOL, int: kind.INT, float: kind.DOUBLE}
    types[bytes] = kind.BYTES
    overloads: defaultdict[str, list[Any]] = defaultdict(list)
    for is_method, table in enumerate((cel_values.FUNCTIONS, cel_values.METHODS)):
        for name, arguments, result, code in table:
            label = f"{name}_{len(overloads[name])}"
            parameters = [types[each] for each in arguments]
            overloads[name].append(
                cel.Overload(label, types[result], parameters, bool(is_method), code)
            )
    return cel.NewEnv(
        variables={"device": kind.Map(kind.STRING, kind.DYN)},
        extensions=extensions,
        functions=[cel.FunctionDecl(name, each) for name, each in overloads.items()],
    )
