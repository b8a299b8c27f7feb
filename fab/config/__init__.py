"""Configuration: the registry of fields, the cascade that reads them, and edits to the files."""
