"""Keeps a replica's certificate and URL token current, from a Secret that any replica renews."""

import asyncio
import hmac
import logging
import ssl
import tempfile
from collections.abc import Callable
from urllib.parse import urlsplit

import msgspec

from regang.api import names, resources
from regang.kube.cache import Cache
from regang.kube.meta import Object
from regang_controller.context import Context
from regang_controller.runtime.workqueue import WorkQueue
from regang_controller.webhooks import certificates
from regang_controller.webhooks.certificates import Authority

log = logging.getLogger(__name__)

_CHECK_EVERY = 3600
# The API server reads its webhook configuration from a cache of its own.
_SETTLE = 1.0


class _Secret(Object):
    data: dict[str, bytes] = {}

    def authority(self) -> Authority:
        certificate, key, token = (self.data.get(k, b"") for k in ("ca.crt", "ca.key", "token"))
        return Authority(certificate, key, token.decode(errors="replace"))


class CertRotator:
    """Creates or renews the webhooks' Secret, and loads this replica's certificate from it."""

    def __init__(self, context: Context) -> None:
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.ready = asyncio.Event()
        self.accepting = False
        self.authorities: list[Authority] = []
        """The latest, then the one before it, which other replicas may still be serving."""
        self.listeners: list[Callable[[], None]] = []
        self._context = context
        self._serving: Authority | None = None
        self._path = resources.SECRETS.path(context.settings.namespace)
        by_name = {"fieldSelector": f"metadata.name={names.WEBHOOK_SECRET}"}
        self._stored = Cache(context.client, self._path, _Secret, params=by_name)

    def knows(self, token: str) -> bool:
        given = token.encode(errors="replace")
        return any(hmac.compare_digest(given, each.token.encode()) for each in self.authorities)

    async def run(self, trusted: Callable[[Authority], bool]) -> None:
        async def reconcile(name: str) -> None:
            queue.add_after(name, _CHECK_EVERY)
            latest = await self._current()
            if latest not in self.authorities[:1]:
                self.authorities = [latest, *self.authorities[:1]]
                for listener in self.listeners:
                    listener()
            if self._serving and self._serving != latest:
                if not trusted(latest):
                    queue.add_after(name, _SETTLE)
                    return
                await asyncio.sleep(_SETTLE)
            if self._serving != latest:
                self._serve(latest)

        queue = WorkQueue("certificates", reconcile)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._stored.run())
            await self._stored.synced()
            queue.add(names.WEBHOOK_SECRET)
            with self._stored.subscribe(lambda _old, _new: queue.add(names.WEBHOOK_SECRET)):
                await queue.run(workers=1)

    async def _current(self) -> Authority:
        """Returns the stored authority, after creating or renewing it if need be.

        When two replicas race, one write conflicts, and that replica takes the other's.
        """
        namespace, now = self._context.settings.namespace, self._context.clock()
        secret = self._stored.get(namespace, names.WEBHOOK_SECRET)
        if secret and secret.authority().usable(now):
            return secret.authority()
        fresh = certificates.new_authority(now)
        data = {"ca.crt": fresh.certificate, "ca.key": fresh.key, "token": fresh.token.encode()}
        if secret:
            version = {"resourceVersion": secret.metadata.resource_version}
            path = resources.SECRETS.path(*secret.key)
            reply = await self._context.client.patch(path, {"metadata": version, "data": data})
        else:
            body = {"metadata": {"name": names.WEBHOOK_SECRET}, "data": data}
            reply = await self._context.client.create(self._path, body)
        log.info("made a new certificate authority")
        return msgspec.json.decode(reply, type=_Secret).authority()

    def _serve(self, authority: Authority) -> None:
        settings = self._context.settings
        host = urlsplit(settings.webhook_url or "").hostname
        host = host or f"{names.CONTROLLER}.{settings.namespace}.svc"
        # The ssl module loads keys from files only.
        with tempfile.NamedTemporaryFile() as file:
            file.write(certificates.serving_chain(authority, host, self._context.clock()))
            file.flush()
            self.tls.load_cert_chain(file.name)
        self._serving = authority
        self.ready.set()
