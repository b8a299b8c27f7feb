"""Resolution of the agent, model and command that run a stage."""
