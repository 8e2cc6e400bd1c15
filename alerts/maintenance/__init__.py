"""The steps that finish what others have left. Each is safe to run on two replicas at once."""
