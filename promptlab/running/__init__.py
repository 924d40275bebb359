"""Running variants on cases and scoring the replies."""
