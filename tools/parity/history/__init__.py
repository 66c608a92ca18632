"""The differential test of the controllers and the scheduler. `docs/development/testing.md` describes it."""
