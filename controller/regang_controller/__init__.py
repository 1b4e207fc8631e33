"""The controller: admission webhooks, node health, gangs and their scheduler."""
