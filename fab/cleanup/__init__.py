"""`fab clean`: finding and removing what landed changes have left behind."""
