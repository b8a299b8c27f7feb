"""The sandbox of `fab run`: its settings, the paths that it allows, and its diagnostics."""
