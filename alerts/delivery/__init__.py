"""Getting accepted alerts to their channels."""
