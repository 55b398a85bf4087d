"""The filter and weigher chain, and state that can be undone. Nothing here knows about hosts."""
