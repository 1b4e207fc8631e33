"""The leader's care of pods that have failed, or that will never finish."""
