"""What both forms of gang need for their members."""
