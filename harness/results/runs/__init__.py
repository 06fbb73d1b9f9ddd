"""The record of one run, and the merging of several."""
