from .compare import plot_compare as plot_compare
from .groups import plot_group_compare as plot_group_compare
from .inclusion import plot_inclusion as plot_inclusion
