"""The eliminations that the planner may use."""

from bayesevidence.elimination.base import Elimination
from bayesevidence.elimination.chain import Chain
from bayesevidence.elimination.change_point import ChangePoint
from bayesevidence.elimination.conjugate_groups import ConjugateGroups
from bayesevidence.elimination.dirichlet import DirichletRows
from bayesevidence.elimination.discrete import Enumeration
from bayesevidence.elimination.gaussian import GaussianBlock
from bayesevidence.elimination.groups import Groups
from bayesevidence.elimination.latent_field import LatentField
from bayesevidence.elimination.reweighted import ReweightedSubjects
from bayesevidence.elimination.tabulated_groups import TabulatedGroups
from bayesevidence.elimination.trees import DiscreteTree

# They are looked for in this order, until a plan is found that is too cheap to improve on.
ELIMINATIONS: list[type[Elimination]] = [
    GaussianBlock,
    Enumeration,
    ChangePoint,
    DiscreteTree,
    DirichletRows,
    ConjugateGroups,
    ReweightedSubjects,
    TabulatedGroups,
    Groups,
    Chain,
    LatentField,
]
