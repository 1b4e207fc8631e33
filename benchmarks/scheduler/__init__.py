"""regang's scheduler beside kube-scheduler, each on a fresh real control plane."""
