"""Learning the probabilities and magnitudes of a policy while the model trains."""

from lit_aug.callbacks.policy.learner import PolicyLearner

__all__ = ["PolicyLearner"]
