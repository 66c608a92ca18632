"""Shows that the test of the manual can fail. Run `python3 -m unittest` in `tools/guides`."""
