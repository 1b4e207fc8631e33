"""The counts of GPUs that the views use."""

from regang.kube.gpus import held_by, in_quantities, is_gpu, of_pod

__all__ = ["held_by", "in_quantities", "is_gpu", "of_pod"]
