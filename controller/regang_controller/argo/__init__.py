"""All that regang knows of Argo's insides: attempts, retry strategies and status shapes."""
