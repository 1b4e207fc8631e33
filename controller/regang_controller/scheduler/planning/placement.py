"""Finding a place for a whole gang."""

from regang_controller.scheduler.planning.search import Budget, Outcome, search
from regang_controller.scheduler.planning.steps import Steps
from regang_controller.scheduler.planning.topology import survey
from regang_controller.scheduler.planning.trial import Trial


def place(trial: Trial, budget: Budget) -> Steps[Outcome]:
    """If the gang fits, the trial holds its pods, and any beyond its minimum that fit too."""
    yield from trial.prepare()
    trial.within = None
    topology = trial.demand.topology
    if topology is None:
        return (yield from _pack(trial, budget))
    domains = yield from survey(trial, topology.key)
    failure = Outcome.NO_ROOM
    for domain in domains.promising:
        trial.within = domains.nodes_of(domain)
        outcome = yield from _pack(trial, budget)
        if outcome is Outcome.FITS:
            return outcome
        if outcome is Outcome.GAVE_UP:
            failure = outcome
    trial.within = None
    if topology.required:
        return failure
    bias = trial.bias
    trial.bias = domains.fewest_first() if bias is None else bias
    outcome = yield from _pack(trial, budget)
    trial.bias = bias
    return outcome


def _pack(trial: Trial, budget: Budget) -> Steps[Outcome]:
    yield from trial.fill()
    if trial.enough:
        return Outcome.FITS
    nothing_fits = not trial.placed
    yield from trial.undo()
    if nothing_fits or (len(trial.fits) == 1 and trial.fits[0].batch.aloof):
        return Outcome.NO_ROOM
    outcome = yield from search(trial, budget)
    if outcome is Outcome.FITS:
        yield from trial.fill()
    return outcome
