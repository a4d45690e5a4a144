"""Writes and checks the reference pages of the manual."""
