"""Defines a check's result, and the helpers that several checks share."""

from collections.abc import Awaitable
from typing import Literal

import msgspec

from regang.cli.views.verdicts import View
from regang.kube.client import Client
from regang.kube.errors import ApiError

_REVIEWS = "/apis/authorization.k8s.io/v1/subjectaccessreviews"


class Result(View):
    """One line of `regang doctor`'s report."""

    check: str
    status: Literal["ok", "warn", "fail"]
    detail: str
    mend: str | None = None


async def guarded(check: str, work: Awaitable[list[Result]]) -> list[Result]:
    """Runs a check. If the caller lacks the rights for it, the result is a warning."""
    try:
        return await work
    except ApiError as error:
        if error.status != 403:
            raise
        mend = "run `regang doctor` as a cluster administrator"
        return [Result(check, "warn", f"not checked: {error.message}", mend)]


async def account_may(
    client: Client, account: tuple[str, str], namespace: str, verb: str, resource: str
) -> bool:
    """Asks the API server whether a ServiceAccount has a right.

    `account` is a namespace and a name; `resource` is as in `gangs.regang.io/status`.
    """
    qualified, _, subresource = resource.partition("/")
    plural, _, group = qualified.partition(".")
    asked = {"verb": verb, "group": group, "resource": plural, "subresource": subresource}
    spec = {
        "user": ":".join(("system:serviceaccount", *account)),
        "groups": [
            "system:authenticated",
            "system:serviceaccounts",
            f"system:serviceaccounts:{account[0]}",
        ],
        "resourceAttributes": asked | {"namespace": namespace},
    }
    review = msgspec.json.decode(await client.create(_REVIEWS, {"spec": spec}))
    return bool(review["status"]["allowed"])
