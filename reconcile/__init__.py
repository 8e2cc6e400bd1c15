"""Keeps the user's table of sandboxes in step with their provider. Start at `passes.run`."""
