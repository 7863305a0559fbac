"""Tunes one estimator on one set of rows: a descent on minibatches, and a finish at full size."""
