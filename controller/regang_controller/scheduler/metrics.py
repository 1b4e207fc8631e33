"""The scheduler's metrics."""

from prometheus_client import Counter, Gauge, Histogram

BINDS = Counter(
    "regang_binds", "Binds of a pod to a node, by result: bound, refused or retried.", ["result"]
)
ENDED = Counter("regang_pods_ended", "Pods that the scheduler ended, by reason.", ["reason"])
WAITING = Gauge("regang_gangs_waiting", "Gangs and lone pods that are waiting to be bound.")
LONGEST_WAIT = Gauge(
    "regang_gang_longest_wait_seconds",
    "The wait so far of the oldest gang or lone pod that is not yet bound.",
)
RESERVED = Gauge("regang_reserved_pods", "Pods for which a reservation keeps room.")
RESERVED_DEVICES = Gauge(
    "regang_reserved_devices",
    "GPUs and other devices that reservations keep, idle or still in use, by resource or "
    "DRA driver.",
    ["resource"],
)
CYCLE_SECONDS = Histogram(
    "regang_scheduling_seconds",
    "The time taken to decide on one gang.",
    buckets=(0.0005, 0.002, 0.01, 0.05, 0.25, 1, 5),
)
