from tflogreg import families, layers, losses, metrics, models, nn
from tflogreg.solvers import Solution, solve
