"""The built-in backbones, registered as any plugin's are."""
