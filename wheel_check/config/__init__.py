"""The settings: their schema, how they are loaded, the project's own metadata, and the channels' names."""
