"""Parses the plugin's flags and starts its server."""

import argparse
import logging
import sys
from pathlib import Path

import uvicorn

from regang_plugin.api import Api
from regang_plugin.app import create_app


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="regang-plugin",
        description="The Argo Workflows executor plugin that runs `gang` templates.",
        formatter_class=argparse.ArgumentDefaultsHelpFormatter,
    )
    parser.add_argument("--host", default="127.0.0.1", help="the address to listen on")
    parser.add_argument("--port", type=int, default=4355, help="the port to listen on")
    parser.add_argument(
        "--token-file",
        type=Path,
        default="/var/run/argo/token",
        metavar="FILE",
        help="the token that Argo's agent sends with each call",
    )
    parser.add_argument(
        "--kubeconfig", metavar="FILE", help="credentials in place of the pod's service account"
    )
    flags = parser.parse_args()
    try:
        token = flags.token_file.read_bytes().strip()
    except OSError as error:
        sys.exit(f"regang-plugin: cannot read Argo's token, {flags.token_file}: {error.strerror}")
    if not token:
        sys.exit(f"regang-plugin: Argo's token, {flags.token_file}, is empty")
    logging.basicConfig(format="%(asctime)s %(levelname)s %(message)s")
    logging.getLogger(__package__).setLevel(logging.INFO)
    uvicorn.run(
        create_app(token, Api(flags.kubeconfig)),
        host=flags.host,
        port=flags.port,
        log_level="warning",
        ws="none",
        # Longer than Go keeps an idle connection, so that the agent never reuses a closed one.
        timeout_keep_alive=120,
    )
