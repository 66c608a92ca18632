"""The test of the manual. `docs/development/manual.md` says how to write a page for it."""
