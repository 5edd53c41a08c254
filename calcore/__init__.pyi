from .errors import CalwatchError as CalwatchError
from .estimate import Estimate as Estimate
from .evaluation import evaluate as evaluate
from .monitoring import monitor as monitor
