"""A device plugin with two pretend GPUs. Its few protobuf messages are encoded in place."""

import queue
from concurrent.futures import ThreadPoolExecutor

import grpc

RESOURCE = "nvidia.com/gpu"
DEVICES = 2


def field(number, value):
    """A length-delimited protobuf field of fewer than 128 bytes."""
    data = value.encode() if isinstance(value, str) else value
    return bytes([number << 3 | 2, len(data)]) + data


class DevicePlugin:
    def __init__(self, folder):
        self._folder = folder
        self._healthy = queue.Queue()
        self.is_lost = False
        methods = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda *_: b""),
            "Allocate": grpc.unary_unary_rpc_method_handler(self._allocate),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self._list_and_watch),
        }
        handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        self._server = grpc.server(ThreadPoolExecutor(4), [handler])

    def start(self):
        self._server.add_insecure_port(f"unix://{self._folder}/gpu.sock")
        self._server.start()
        self.report(DEVICES)
        options = [("grpc.default_authority", "localhost")]
        with grpc.insecure_channel(f"unix://{self._folder}/kubelet.sock", options) as channel:
            request = field(1, "v1beta1") + field(2, "gpu.sock") + field(3, RESOURCE)
            channel.unary_unary("/v1beta1.Registration/Register")(request, wait_for_ready=True)

    def report(self, healthy):
        self._healthy.put(healthy)

    def stop(self):
        self._healthy.put(None)
        self._server.stop(None).wait()

    def _allocate(self, request, context):
        if self.is_lost:
            context.abort(grpc.StatusCode.UNKNOWN, "GPU is lost")
        return field(1, b"")

    def _list_and_watch(self, request, context):
        for healthy in iter(self._healthy.get, None):
            states = ["Healthy" if index < healthy else "Unhealthy" for index in range(DEVICES)]
            yield b"".join(
                field(1, field(1, f"gpu{i}") + field(2, s)) for i, s in enumerate(states)
            )
