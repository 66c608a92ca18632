//! The rules of the built-in kinds, as tables. There is a module for each API group.

mod apps;
mod harness;
