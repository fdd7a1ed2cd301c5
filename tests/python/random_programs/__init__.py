"""Random programs and schedules, and the results that they must give.

A new kind of expression needs a class in `model`, and a case in each of `generate`, `write` and `evaluate`.
A new schedule primitive needs a case in `schedules`.
"""

from .evaluate import InexactError, evaluate
from .generate import arrays_for, random_program
from .schedules import schedule_randomly
from .write import script

__all__ = ["InexactError", "arrays_for", "evaluate", "random_program", "schedule_randomly", "script"]
