"""The `regang-controller` command."""

import gc
import sys

from regang_controller import settings
from regang_controller.runtime import logs


def main() -> None:
    chosen = settings.parse()
    logs.configure(chosen.log_level)
    # What the imports make lives for ever: scanning it would slow the start and pause webhooks.
    gc.disable()
    # Imported late, so that a mistyped flag is answered at once.
    import uvloop

    from regang.kube import credentials
    from regang_controller import manager

    gc.freeze()
    gc.enable()
    try:
        found = credentials.load(chosen.kubeconfig)
    except credentials.CredentialsError as error:
        sys.exit(f"regang-controller: {error}")
    uvloop.run(manager.run(chosen, found))
