"""`regang-sandbox demo`: scenes that act on a sandbox, and a view that only reads it."""
