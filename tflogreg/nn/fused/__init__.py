"""The fused head: the softmax loss of `features @ kernel + bias`, without all the logits.

`function` checks the arguments. `autodiff` decides which sweeps over the rows a loss and its
gradients need. `sweep` lays the rows out in blocks, whose size `sizes` chooses, and `block`
computes one of them.
"""

from tflogreg.nn.fused.function import linear_softmax_cross_entropy

__all__ = ["linear_softmax_cross_entropy"]
