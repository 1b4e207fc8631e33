"""The rules for a pod in which only Argo's executor failed."""

from regang.verdict.matching import executor_says
from regang.verdict.rules.rule import Blame, Rule

_EXITED = "Argo's container {container} on node {node} exited {code}"

# Go's words for a server that did not answer.
_NO_ANSWER = (
    r"connection refused|connection reset by peer|i/o timeout|connection timed out|broken pipe"
    r"|TLS handshake timeout|no route to host|network is unreachable|context deadline exceeded"
    r"|Client\.Timeout exceeded|timeout awaiting response headers|server misbehaving|\": EOF"
    r"|http2: (?:client connection lost|server sent GOAWAY)"
)
_API_SERVER_FAILS = (
    r"etcdserver: (?:request timed out|leader changed|too many requests|no leader|mvcc: database)"
    r"|the server (?:is currently unable to handle|was unable to return a response"
    r"|has received too many requests)|an error on the server \(|apiserver is shutting down"
    r"|Timeout: request did not complete within|resource quota evaluation timed out"
    rf"|https://[^/\s]+/(?:api/v1|apis/[\w.]+/v\w+)/namespaces/.*(?:{_NO_ANSWER})"
)
# minio-go reports only the message of S3's error. The other SDKs give the status too.
_STORE_FAILS = (
    r"\b(?:500 Internal Server Error|502 Bad Gateway|503 Service Unavailable|504 Gateway Time"
    r"|429 Too Many Requests)|googleapi: (?:Error|got HTTP response code) (?:50[0234]|429)\b"
    r"|(?:RESPONSE|StatusCode[:=]|(?i:status code):?) ?(?:50[0234]|429)\b"
    r"|We encountered an internal error|Please reduce your request rate|: Service Unavailable"
    r"|Service is unable to handle request|Server not initialized|Resource requested is unreadable"
    r"|(?:: |Code=)(?:SlowDown|ServiceUnavailable|InternalError|ServerBusy|OperationTimedOut)\b"
    r"|http2: (?:client connection lost|server sent GOAWAY)"
)

EXECUTOR = (
    Rule(
        "api-server-unavailable",
        Blame.CLUSTER,
        "Only Argo's executor failed, because the API server or etcd failed or did not answer",
        executor_says(_API_SERVER_FAILS),
        f"{_EXITED} because the API server was unavailable",
        reads_output=True,
    ),
    Rule(
        "artifact-store-unavailable",
        Blame.CLUSTER,
        "Only Argo's executor failed, because the artifact store throttled it or answered 500, "
        "502, 503 or 504",
        executor_says(_STORE_FAILS),
        f"{_EXITED} because the artifact store was unavailable",
        reads_output=True,
    ),
    Rule(
        "artifact-store-unreachable",
        Blame.UNCLEAR,
        "Only Argo's executor failed, because a store did not answer. Its address may be wrong",
        executor_says(_NO_ANSWER),
        f"{_EXITED} because the artifact store did not answer",
        reads_output=True,
    ),
    Rule(
        "executor-failed",
        Blame.USER,
        "Only Argo's `init`, `wait` or `supervisor` failed, as for a missing output",
        lambda case: bool(case.failed and case.first and case.first.executor),
        _EXITED,
    ),
)
