"""The scheduler's view of the nodes, the pods and the gangs."""
