"""The user's model: how to call it, and how to leave no trace on it. Only `Network` runs it."""
