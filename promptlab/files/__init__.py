"""Files as people save them: text, tables and YAML. Every reader goes through here."""
