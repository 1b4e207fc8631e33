"""What goes wrong between the replicas and the API server."""

from collections.abc import Callable
from pathlib import Path

from benchmarks.chaos.proxy import MISHAPS, Proxy
from benchmarks.chaos.tracks import Steps, pause, wait
from regang.api import names
from regang_sandbox.installation import ACCOUNT, NAMESPACE
from regang_sandbox.workspace import Workspace


class WireFaults:
    def __init__(self, stage: Workspace, proxy: Proxy) -> None:
        self.deck = [self.error_storm, self.expired_watches, self.new_token, self.new_certificate]
        self.token_file: Path = stage.sandbox.folder / "controller-token"
        self._stage, self._proxy = stage, proxy
        self._write_token()

    def error_storm(self) -> Steps:
        """Three requests in ten get a 429 or a 500, or are carried out and get no reply."""
        felt = self._felt(*MISHAPS.values())
        self._proxy.error_rate = 0.3
        yield from pause(5)
        yield from wait(felt, "each kind of error")
        self._proxy.error_rate = 0

    def expired_watches(self) -> Steps:
        felt = self._felt("410")
        while not felt():
            self._stage.sandbox.background.call(self._proxy.expire_watches)
            yield from pause(1, felt)

    def new_token(self) -> Steps:
        """The old one is refused at once, with none of the overlap that a kubelet gives."""
        old = self.token_file.read_text()
        self._write_token()
        self._proxy.retired_tokens.add(old)
        yield from pause(3)

    def new_certificate(self) -> Steps:
        api = self._stage.api

        def bundle() -> str:
            entries = api.get("MutatingWebhookConfiguration", names.WEBHOOKS)["webhooks"]
            return str(entries[0]["clientConfig"]["caBundle"])

        old = bundle()
        api.delete("Secret", names.WEBHOOK_SECRET, NAMESPACE)
        yield from wait(lambda: bundle() != old, "a new certificate authority")
        yield from pause(3)

    def _felt(self, *mishaps: str) -> Callable[[], bool]:
        before = self._proxy.injected.copy()
        return lambda: all(self._proxy.injected[each] > before[each] for each in mishaps)

    def _write_token(self) -> None:
        fresh = self.token_file.with_suffix(".new")
        fresh.write_text(self._stage.sandbox.control_plane.token(NAMESPACE, ACCOUNT))
        fresh.replace(self.token_file)
