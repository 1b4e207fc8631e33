"""What regang knows of Argo: its Workflow, node names, retry strategies and pod statuses."""
