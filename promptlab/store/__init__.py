"""The lab on disk: its root, its cache of replies and its record of tries."""
