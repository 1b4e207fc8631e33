"""Keeps the status of Coscheduling's and Volcano's PodGroups."""
