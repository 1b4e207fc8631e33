"""The real kube-scheduler, set up to say which nodes each pod fits and to bind nothing.

It is given an extender, to which it sends the nodes that passed its own filters. The extender
notes them and rejects them all, so every pod is judged against the same cluster.
"""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from regang_sandbox.waiting import until
from tests.scheduler import kit


class Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.passed[asked["Pod"]["metadata"]["uid"]] = set(asked["NodeNames"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"NodeNames": []}')

    def log_message(self, *_):
        pass


@contextmanager
def oracle_in(sandbox, tools, *flags):
    """Yields a function that returns each pod of the scheduler "probe", with the nodes it fits."""
    with ThreadingHTTPServer(("127.0.0.1", 0), Extender) as server:
        server.passed = {}
        threading.Thread(target=server.serve_forever, daemon=True).start()
        extender = {"urlPrefix": f"http://127.0.0.1:{server.server_port}", "filterVerb": "filter"}
        no_preemption = {"postFilter": {"disabled": [{"name": "*"}]}}
        config = {
            "apiVersion": "kubescheduler.config.k8s.io/v1",
            "kind": "KubeSchedulerConfiguration",
            "clientConnection": {"kubeconfig": str(sandbox.kubeconfig), "qps": 9999, "burst": 9999},
            "leaderElection": {"leaderElect": False},
            "profiles": [{"schedulerName": "probe", "plugins": no_preemption}],
            "extenders": [extender | {"nodeCacheCapable": True, "httpTimeout": "60s"}],
        }
        (path := sandbox.folder / "probe.json").write_text(json.dumps(config))
        command = [tools.kube_scheduler, f"--config={path}", "--secure-port=0", *flags]
        kube_scheduler = sandbox.supervisor.process("kube-probe", command)

        def unbound():
            return sandbox.api.list("Pod", "", fields="spec.schedulerName=probe,spec.nodeName=")

        def verdicts():
            # Started only now, so that it has listed everything before it judges anything.
            kube_scheduler.start()
            until(lambda: all(map(kit.condition, unbound())), "kube-scheduler's verdicts")
            kube_scheduler.kill()
            return [(pod, server.passed.get(pod["metadata"]["uid"], set())) for pod in unbound()]

        yield verdicts
        server.shutdown()
