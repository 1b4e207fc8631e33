"""Plays the scenes one after another, each in a panel that follows the cluster."""

import time

from rich.console import Console, Group
from rich.live import Live
from rich.panel import Panel
from rich.text import Text

from regang_sandbox import session
from regang_sandbox.demo import scenes
from regang_sandbox.demo.view import Snapshot, picture
from regang_sandbox.sandbox import Sandbox
from regang_sandbox.workspace import Workspace

_WIDTH = 100
_PAUSE = 2.0


def show(console: Console) -> bool:
    """Whether every scene ended as its title says."""
    with_argo = session.install(console)
    programme = scenes.WITH_ARGO if with_argo else scenes.WITHOUT_ARGO
    with Sandbox() as sandbox:
        with console.status("Starting the sandbox"):
            sandbox.start_stock(with_argo)
        version = sandbox.api.request("GET", "/version").json()["gitVersion"]
        console.print(f"\nKubernetes {version} is up. Only its GPU nodes are simulated.\n")
        return all(
            _play(console, sandbox, scene, f"{number}/{len(programme)}")
            for number, scene in enumerate(programme, 1)
        )


def _play(console: Console, sandbox: Sandbox, scene: scenes.Scene, number: str) -> bool:
    if scene.with_regang:
        with console.status("Starting regang"):
            sandbox.regang.start()
            sandbox.regang.wait_armed()

    def pause() -> None:
        time.sleep(_PAUSE if console.is_terminal else 0)

    with Workspace(sandbox) as stage:

        def panel() -> Panel:
            seen = Snapshot.read(stage.api, sandbox.argo.installed)
            return Panel(
                Group(Text(scene.setting, "dim"), "", picture(seen)),
                title=Text.assemble((f"{number}  ", "dim"), (scene.title, "bold")),
                title_align="left",
                border_style="blue",
                padding=(1, 2),
                width=min(console.width, _WIDTH),
            )

        with Live(console=console, get_renderable=panel, auto_refresh=console.is_terminal):
            went_well = scene.play(stage, pause)
            pause()
    console.print()
    return went_well
