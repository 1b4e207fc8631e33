"""The `regang-sandbox` command."""

import sys

_EXTRA = {"filelock", "grpc", "hera", "platformdirs", "rattler"}


def main() -> None:
    try:
        from regang_sandbox.commands import sandbox

        sandbox()
    except ModuleNotFoundError as error:
        if error.name not in _EXTRA:
            raise
        sys.exit(f"The sandbox needs {error.name}: pip install 'regang[sandbox]'")
