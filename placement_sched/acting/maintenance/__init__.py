"""Take hosts through maintenance in turn, and leave the cluster as it was found."""
