"""Random programs and schedules, and the results that they must give.

A new kind of expression needs a class in `model`, and a case in each of `generate`, `write` and `evaluate`.
A new schedule primitive needs a method in `schedules`.
"""

from .case import Case
from .evaluate import InexactError
from .generate import SMALL_EXTENTS, random_chain, random_product, random_program
from .intrinsics import intrinsic
from .pipelines import RandomPipeline
from .schedules import schedule_randomly
from .session import Session, Tally

__all__ = [
    "SMALL_EXTENTS",
    "Case",
    "InexactError",
    "RandomPipeline",
    "Session",
    "Tally",
    "intrinsic",
    "random_chain",
    "random_product",
    "random_program",
    "schedule_randomly",
]
