"""Finds, merges and reads kubeconfig files by kubectl's rules.

The `kubernetes` library has rules of its own, under which the same files can name another cluster.
"""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
import yaml

Fields = dict[str, Any]

_PATH_FIELDS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")


class _Entry(msgspec.Struct):
    """One named cluster, context or user."""

    name: str = ""
    cluster: Fields | None = None
    context: Fields | None = None
    user: Fields | None = None


class _File(msgspec.Struct, rename="kebab"):
    """One kubeconfig file."""

    current_context: str | None = None
    clusters: list[_Entry] | None = None
    contexts: list[_Entry] | None = None
    users: list[_Entry] | None = None


@dataclass(frozen=True, kw_only=True)
class Context:
    """One context with its cluster and its user. Paths are absolute, and no field is empty."""

    name: str
    namespace: str | None
    cluster: Fields
    user: Fields


def read(explicit: str | None, context: str | None) -> Context | None:
    """Returns the named context or else the current one, and None if there is neither.

    The first file that sets the current context, or defines a name, wins.
    """
    files = _load(explicit)
    name = context or next((f.current_context for f in files.values() if f.current_context), None)
    if name is None:
        return None
    chosen = _find(files, "context", name)
    if chosen is None:
        raise ValueError(f'context "{name}" does not exist')
    cluster = _find(files, "cluster", chosen.get("cluster", "")) or {}
    if "server" not in cluster:
        raise ValueError(f'no server found for cluster "{chosen.get("cluster", "")}"')
    user = _find(files, "user", chosen.get("user", "")) or {}
    if "://" not in cluster["server"]:
        cluster["server"] = f"http://{cluster['server']}"
    # kubectl sends no credentials over plain HTTP.
    user = _preferred(user) if cluster["server"].startswith("https://") else _impersonating(user)
    return Context(name=name, namespace=chosen.get("namespace"), cluster=cluster, user=user)


def _preferred(user: Fields) -> Fields:
    """Drops the credentials that kubectl passes over when a user has several kinds."""
    unused = set()
    if "tokenFile" in user and Path(user["tokenFile"]).exists():
        unused.add("token")
    if user.keys() & {"client-certificate", "client-certificate-data", "username"}:
        unused.add("exec")
    return {key: value for key, value in user.items() if key not in unused}


def _impersonating(user: Fields) -> Fields:
    return {key: value for key, value in user.items() if key == "as" or key.startswith("as-")}


def _load(explicit: str | None) -> dict[Path, _File]:
    """Reads the kubeconfig files, in kubectl's order.

    An explicit file must exist. Those in $KUBECONFIG, and the default one, need not.
    """
    if explicit:
        paths = [Path(explicit)]
    else:
        default = Path(os.environ.get("HOME", "/"), ".kube", "config")
        listed = (os.environ.get("KUBECONFIG") or str(default)).split(os.pathsep)
        paths = [Path(each) for each in listed if each and Path(each).exists()]
    return {path.absolute(): _parse(path) for path in paths}


def _parse(path: Path) -> _File:
    try:
        return msgspec.convert(yaml.safe_load(path.read_bytes()) or {}, _File)
    except (yaml.YAMLError, msgspec.ValidationError) as error:
        raise ValueError(f"{path} is not a kubeconfig: {error}") from error


def _find(files: dict[Path, _File], kind: str, name: str) -> Fields | None:
    for path, file in files.items():
        entries = [each for each in getattr(file, f"{kind}s") or () if each.name == name]
        if len(entries) > 1:
            raise ValueError(f'{path} defines {kind} "{name}" more than once')
        if entries:
            return _resolved(getattr(entries[0], kind) or {}, path.parent)
    return None


def _resolved(fields: Fields, folder: Path) -> Fields:
    """Drops empty fields, and makes paths relative to the folder of the file that holds them."""
    fields = {key: value for key, value in fields.items() if value}
    fields |= {key: str(folder / fields[key]) for key in _PATH_FIELDS if key in fields}
    # A bare command is looked up in PATH.
    if "exec" in fields and os.sep in (command := dict(fields["exec"]).get("command", "")):
        fields["exec"] |= {"command": str(folder / command)}
    return fields
