"""`fab demo`: a sample repository and a scripted agent that replaces the model."""
