"""Put a plan into words."""

from collections import Counter

from bayesevidence.budget import SECOND, seconds
from bayesevidence.graph import program
from bayesevidence.graph.expr import in_order, is_matrix_algebra
from bayesevidence.planner import choice
from bayesevidence.planner.job import Job
from bayesevidence.planner.plans import EndsFirst, Plan, Product, Rewritten, Sum
from bayesevidence.wording import counted, duration, listed

SLOW = SECOND  # A plan that costs less needs no excuse.
COSTLY_POINT = 1e-4 * SECOND
MANY_DIMENSIONS = 12
MAX_PIECES = 6
MAX_ROUTES = 3


def steps(plan: Plan) -> list[str]:
    """A line for each step, indented under the plan that it belongs to."""
    if isinstance(plan, EndsFirst):
        return [*steps(plan.jobs[0].plan), "Then check the change point's places near each end."]
    if isinstance(plan, Rewritten):
        return steps(plan.jobs[0].plan)
    if isinstance(plan, Sum):
        heading = f"Each of the {len(plan.jobs)} states of {listed(plan.names)} on its own:"
        return [heading, *indented(steps(plan.jobs[0].plan))]
    if isinstance(plan, Product):
        alike = Counter(tuple(steps(each.plan)) for each in plan.jobs)
        lines = [f"{counted(len(plan.jobs), 'independent part')}:"]
        for own, count in list(alike.items())[:MAX_PIECES]:
            lines += indented([f"{counted(count, 'part')}:", *indented(list(own))])
        return lines + indented(["and others."] * (len(alike) > MAX_PIECES))
    integrand = plan.job.integrand
    lines = [f"Integrate out {each.description}." for each in integrand.eliminations]
    if not integrand.dim:
        return [*lines, "Nothing remains."]
    routes = [
        each.name for each, own, _ in choice.forecasts(plan.job) if own.integrand is integrand
    ]
    left = f"{counted(integrand.dim, 'parameter')} ({listed(integrand.names)})"
    return [
        *lines,
        f"That leaves {left}." if lines else f"Nothing is integrated out, which leaves {left}.",
        f"Try {', then '.join(routes[:MAX_ROUTES])}.",
    ]


def indented(lines: list[str]) -> list[str]:
    return [f"  {line}" for line in lines]


def obstacles(plan: Plan) -> list[str]:
    """What makes the costliest piece of a plan slow, if it is."""
    if plan.jobs:
        return obstacles(max((each.plan for each in plan.jobs), key=lambda each: each.work))
    if plan.work < SLOW:
        return []
    integrand = plan.job.integrand
    found = []
    if integrand.discrete.any():
        names = listed(integrand.target.names(integrand.coordinates[integrand.discrete]))
        found.append(f"The discrete values of {names} are too many to sum, and must be sampled.")
    elif integrand.dim > MANY_DIMENSIONS:
        found.append(
            f"{counted(integrand.dim, 'parameter')} ({listed(integrand.names)}) must be sampled "
            "together. Normal priors, or groups that are independent given the rest, would let "
            "some be integrated out."
        )
    if integrand.work > COSTLY_POINT or not found:
        found.append(
            f"One evaluation takes {duration(seconds(integrand.work))}, {culprit(plan.job)}."
        )
    return found


def culprit(job: Job) -> str:
    """Where most of the work at one point goes."""
    integrand = job.integrand
    dearest = max(integrand.eliminations, key=lambda each: each.work, default=None)
    node = max(in_order([job.target.density]), key=program.work)
    if node.op == "call" and node.data.point_by_point:
        return f"as {node.data.name} runs point by point. PyTensor's own operations run in batches"
    if dearest and dearest.work > 2 * job.target.work:
        return f"mostly to integrate out {dearest.description}"
    if node.op == "call" and node.data.name and not is_matrix_algebra(node):
        return f"mostly in {node.data.name}"
    size = " × ".join(
        f"{length:,}" for length in max(node.args or [node], key=lambda x: x.size).shape
    )
    return f"and its largest step works on {size or 1} values. Fewer rows would be quicker"
