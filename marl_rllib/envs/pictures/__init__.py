"""Pictures of environments. Training never imports this."""
