"""Lists what regang can do about a verdict, as stored in the annotation `regang.io/outcome`."""

from enum import StrEnum


class Outcome(StrEnum):
    """What regang did about a failed step. Each docstring below is a row in docs/retries.md."""

    RESHAPED = "ReportedAsError"
    """The strategy is OnError or Always, it has a retry left, and any `expression` is true."""
    RERUN = "RunAgainByDefaultRetry"
    """The step has no strategy, and the policy's `defaultRetry` covers it."""
    UNCLEAR_RETRIED = "UnclearFailureRetried"
    """The failure is unclear, its budget has a retry left, and the strategy retries Error."""
    UNCLEAR_CAME_BACK = "UnclearFailureCameBack"
    """The failure is unclear, and it came back in every retry that its budget allowed."""
    OBSERVED = "WouldReportAsError"
    """The step would have run again, but the policy's mode is Observe."""
    USER = "UserFailure"
    """The failure is the workload's own, whatever the strategy."""
    NO_STRATEGY = "NoRetryStrategy"
    """The step has no strategy, and `defaultRetry` does not apply to it."""
    POLICY = "PolicyDoesNotRetryErrors"
    """The strategy is OnFailure (Argo's default) or OnTransientError, or Error would make its
    `expression` false. Or the Error would not reach it: an enclosing Steps template turns any Error
    into Failed, and a DAG can handle it with `continueOn.error` or `depends: A.Errored`."""
    SPENT = "RetriesSpent"
    """The `limit` or `backoff.maxDuration` is used up. Or Argo retries nothing any more, as in an
    exit handler after `argo stop` or the workflow's deadline."""
    UNSURE = "RetryNotCertain"
    """regang cannot work out whether the strategy would retry an Error."""
    STARTED = "DefaultRetrySkipsStartedSteps"
    """Only `defaultRetry` applies, and the step had started. It runs again only with
    `includeStarted`, and never if it is a daemon."""
    MISSED = "NotIntercepted"
    """The step would have run again, but regang was down or learned the cause too late."""

    @property
    def explanation(self) -> str:
        return _EXPLANATIONS[self]


_EXPLANATIONS = {
    Outcome.RESHAPED: "regang reported it to Argo as Error",
    Outcome.RERUN: "regang had Argo run the step again, under defaultRetry",
    Outcome.OBSERVED: "in Enforce mode, regang would have reported it to Argo as Error",
    Outcome.UNCLEAR_RETRIED: "regang reported it as Error, since only a retry can tell its cause",
    Outcome.UNCLEAR_CAME_BACK: "the failure came back in the retry, so it counts as the job's own",
    Outcome.USER: "regang left it alone: the failure is the workload's own",
    Outcome.NO_STRATEGY: "regang left it alone: the step has no retry strategy",
    Outcome.POLICY: "regang left it alone: as Error it would gain no retry under this strategy",
    Outcome.SPENT: "regang left it alone: no retries were left",
    Outcome.UNSURE: "regang left it alone: it cannot tell whether Error would be retried",
    Outcome.STARTED: "regang left it alone: defaultRetry covers only steps that never started",
    Outcome.MISSED: "Argo saw the failure as the kubelet wrote it: regang did not intercept it",
}
