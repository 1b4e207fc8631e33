"""What the webhooks, the controllers and the scheduler share, such as verdicts and the policy."""
