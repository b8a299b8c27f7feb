"""One adapter for each agent CLI whose conversations and event stream fab understands."""
