"""The filter for pods with PersistentVolumeClaims."""
