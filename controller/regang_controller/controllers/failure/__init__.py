"""Records failed pods, and ends those that their node will never finish."""
