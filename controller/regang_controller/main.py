"""The `regang-controller` command."""

import gc
import sys

from regang_controller import logs, settings


def main() -> None:
    chosen = settings.parse()
    logs.configure(chosen.log_level)
    # Few of our objects form cycles, and the default of 700 costs 0.1 s of every start.
    gc.set_threshold(20_000)
    # Imported late, so that a mistyped flag is answered at once.
    import uvloop

    from regang.kube import credentials
    from regang_controller import replica

    try:
        found = credentials.load(chosen.kubeconfig)
    except credentials.CredentialsError as error:
        sys.exit(f"regang-controller: {error}")
    uvloop.run(replica.run(chosen, found))
