"""What a chaos run checks."""

from enum import StrEnum


class Promise(StrEnum):
    RETRIED = "every rejection is retried"
    OUTLIVES_A_NODE = "a gang that lost a node is retried"
    OUTLIVES_A_HANG = "a gang that hangs is stopped and retried"
    OUTLIVES_A_TIMEOUT = "a bare collective timeout is retried"
    WORK_DONE = "no workflow succeeds on work that was cut short"
    NOT_RERUN = "no user's failure is retried"
    ONE_AT_A_TIME = "no two attempts run at once"
    ROOM = "regang overcommits no node"
    FENCED = "a deposed leader binds nothing"
    WHOLE = "no gang stays half-bound"
    TIDY = "no pod, Service or taint is left behind"
    NO_HOLD = "no hold is left behind"
    DEVICES = "no device is shared or left allocated"
    QUOTA = "no quota or finalizer of Kueue's is left behind"
    TAKEOVER = "a new leader takes over"
    ENDS = "every workflow ends"
