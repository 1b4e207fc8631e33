"""What regang did about a pod's verdict. Stored in the annotation `regang.io/outcome`."""

from enum import StrEnum


class Outcome(StrEnum):
    RESHAPED = "ReportedAsError"
    RERUN = "RunAgainByDefaultRetry"
    OBSERVED = "WouldReportAsError"
    USER = "UserFailure"
    NO_STRATEGY = "NoRetryStrategy"
    POLICY = "PolicyDoesNotRetryErrors"
    SPENT = "RetriesSpent"
    UNSURE = "RetryNotCertain"
    STARTED = "DefaultRetrySkipsStartedSteps"
    MISSED = "NotIntercepted"

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Outcome.RESHAPED: "regang reported it to Argo as Error",
    Outcome.RERUN: "regang had Argo run the step again, under defaultRetry",
    Outcome.OBSERVED: "in Enforce mode, regang would have had the step retried",
    Outcome.USER: "regang left it alone: the failure is the workload's own",
    Outcome.NO_STRATEGY: "regang left it alone: the step has no retry strategy",
    Outcome.POLICY: "regang left it alone: as Error it would gain no retry under this strategy",
    Outcome.SPENT: "regang left it alone: no retries were left",
    Outcome.UNSURE: "regang left it alone: it cannot tell whether Error would be retried",
    Outcome.STARTED: "regang left it alone: defaultRetry covers only steps that never started",
    Outcome.MISSED: "Argo saw the failure as the kubelet wrote it: regang did not intercept it",
}
