"""Accounts of the providers below and beside hosts, and the search for assignments."""
