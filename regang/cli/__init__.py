"""The `regang` command. Each verb has a file; `views` holds what they work out."""
