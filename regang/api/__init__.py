"""What regang stores in a cluster: its custom resources, labels and annotations."""
