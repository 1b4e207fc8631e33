"""A device plugin with pretend GPUs. Its few protobuf messages are encoded in place."""

import queue
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from regang_sandbox.nodes.fleet import GPU


def _field(number: int, value: str | bytes) -> bytes:
    """A length-delimited protobuf field of fewer than 128 bytes."""
    data = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(data)]) + data


class DevicePlugin:
    """Serves one run of the kubelet whose sockets are in `folder`."""

    def __init__(self, folder: Path, devices: int) -> None:
        self.is_lost = False
        """Whether it refuses every pod, however many devices it calls healthy."""
        self._folder, self._devices = folder, devices
        self._healthy = queue.Queue[int | None]()
        methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
        }
        handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])

    def start(self, healthy: int) -> None:
        self._server.add_insecure_port(f"unix://{self._folder}/gpu.sock")
        self._server.start()
        self.report(healthy)
        options = [("grpc.default_authority", "localhost")]
        with grpc.insecure_channel(f"unix://{self._folder}/kubelet.sock", options) as channel:
            request = _field(1, "v1beta1") + _field(2, "gpu.sock") + _field(3, GPU)
            register: grpc.UnaryUnaryMultiCallable[bytes, bytes]
            register = channel.unary_unary("/v1beta1.Registration/Register")
            register(request, wait_for_ready=True, timeout=120)

    def report(self, healthy: int) -> None:
        self._healthy.put(healthy)

    def stop(self) -> None:
        self._healthy.put(None)
        self._server.stop(None).wait()

    def _allocate(self, request: bytes, context: grpc.ServicerContext) -> bytes:
        if self.is_lost:
            context.abort(grpc.StatusCode.UNKNOWN, "GPU is lost")
        return _field(1, b"")

    def _list_and_watch(self, request: bytes, context: grpc.ServicerContext) -> Iterator[bytes]:
        while (healthy := self._healthy.get()) is not None:
            states = ["Healthy" if n < healthy else "Unhealthy" for n in range(self._devices)]
            yield b"".join(
                _field(1, _field(1, f"gpu{n}") + _field(2, state)) for n, state in enumerate(states)
            )
