"""The two papers: their own figures, and the runs that reproduce them."""
