"""The fifth stage: doing the jobs, and keeping what the state needs of their results."""

from collections.abc import Callable, Iterable, Iterator, Mapping

from processor.engine.agenda import Step
from processor.learning.blueprint import Blueprint
from processor.learning.jobs import Job
from processor.learning.runner import Results, Runner
from processor.state.partition import PartitionState


def compute(
    blueprint: Blueprint,
    stream: str,
    steps: Iterable[Step],
    states: Mapping[int, PartitionState],
    owner_of: Callable[[str | None], int],
) -> Iterator[Results]:
    """Each call's results come while the next one runs. Take them all."""
    runner = Runner(blueprint, stream)
    for results in runner.run([step for step in steps if isinstance(step, Job)]):
        for job, _ in results.lessons if blueprint.is_journaled else ():
            if (tail := job.model.journal) and tail.step >= 0:  # Or it is to be written whole.
                states[owner_of(job.key)].models.note_learned(runner.resolved(job))
        yield results
    for state in states.values():
        state.events.keep_forecasts(runner.forecasts)
        state.rows.keep_forecasts(runner.forecasts)
