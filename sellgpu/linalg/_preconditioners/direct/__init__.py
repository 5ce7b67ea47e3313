"""A complete factorisation as a preconditioner, by cuDSS or SuperLU, and what it would cost."""

from .costs import Costs, direct_costs, least_direct_costs
from .set_up import direct

__all__ = ["Costs", "direct", "direct_costs", "least_direct_costs"]
