"""The read-only views of a project's runs: `fab top`, `fab events` and `fab report`."""
