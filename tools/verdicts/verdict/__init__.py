"""Tests the verdicts of `skeg check` against what upstream really does.

`generate` turns a seed into a case: a stack from `own_chart` or `corpus`, and the same stack after some `changes`.
`play` installs the one, asks for a verdict on the other, and deploys it. `oracle` says what harm that did, `judge`
compares the harm with the verdict, and `report` prints the figures.
"""
