"""What the verbs and the dashboard show, worked out from objects. No I/O."""
