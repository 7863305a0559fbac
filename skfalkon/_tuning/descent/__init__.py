"""Learns a kernel's metric and the penalty by gradient descent on minibatches."""
