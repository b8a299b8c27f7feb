"""`fab mcp`: the tools for an orchestrating agent, and their installation in agent CLIs."""
