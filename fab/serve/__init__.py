"""`fab serve --stdio`: fab-kit's line protocol for running commands without starting a process."""
