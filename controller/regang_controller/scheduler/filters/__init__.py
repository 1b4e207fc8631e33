"""The checks that rule a node out for a pod."""
