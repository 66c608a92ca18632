"""The differential test of the controllers and the scheduler. `docs/testing.md` describes it."""
