"""`predict`: labels for new images or arrays, from a saved model."""
