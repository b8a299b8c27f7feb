"""Running workers on other machines, over SSH and as Slurm jobs. See docs/hosts.md."""
