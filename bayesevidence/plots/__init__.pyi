from .compare import plot_compare as plot_compare
from .groups import plot_group_compare as plot_group_compare
from .inclusion import plot_inclusion as plot_inclusion
from .default_bf import plot_model_space as plot_model_space
from .default_bf import plot_prior_posterior as plot_prior_posterior
from .default_bf import plot_robustness as plot_robustness
from .default_bf import plot_sequential as plot_sequential
