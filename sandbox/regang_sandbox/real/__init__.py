"""Real nodes for the sandbox: kubelets with containerd, on a network of their own."""
