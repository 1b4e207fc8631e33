"""Finding a place for a whole gang."""

from regang_controller.scheduler.pausable import Pausable
from regang_controller.scheduler.placement.search import Budget, Outcome, search
from regang_controller.scheduler.placement.simulation import Simulation
from regang_controller.scheduler.placement.topology import survey


def place(simulation: Simulation, budget: Budget) -> Pausable[Outcome]:
    """Places the whole gang. If it fits, the simulation holds it, with any extra pods that fit."""
    yield from simulation.prepare()
    simulation.within = None
    topology = simulation.demand.topology
    if topology is None:
        return (yield from _pack(simulation, budget))
    domains = yield from survey(simulation, topology.key)
    failure = Outcome.NO_ROOM
    for domain in domains.promising:
        simulation.within = domains.nodes_of(domain)
        outcome = yield from _pack(simulation, budget)
        if outcome is Outcome.FITS:
            return outcome
        if outcome is Outcome.GAVE_UP:
            failure = outcome
    simulation.within = None
    if topology.required:
        return failure
    bias = simulation.bias
    simulation.bias = domains.fewest_first() if bias is None else bias
    outcome = yield from _pack(simulation, budget)
    simulation.bias = bias
    return outcome


def _pack(simulation: Simulation, budget: Budget) -> Pausable[Outcome]:
    yield from simulation.fill()
    if simulation.enough:
        return Outcome.FITS
    nothing_fits = not simulation.placed
    yield from simulation.undo()
    if nothing_fits or (len(simulation.fits) == 1 and simulation.fits[0].pod_set.independent):
        return Outcome.NO_ROOM
    outcome = yield from search(simulation, budget)
    if outcome is Outcome.FITS:
        yield from simulation.fill()
    return outcome
