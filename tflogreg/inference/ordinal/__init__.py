"""Statistics of an ordinal fit.

Its coefficients are an intercept, which is minus the first threshold, then the weights, and then
the gaps between the thresholds. So code for a fit with one score sees the gaps as more features.
"""
