"""Running one stage of a change: workers, their recovery, and the gates after them."""
