"""`sweep`: a grid of logistic regressions, trained by Keras's optimizers."""
