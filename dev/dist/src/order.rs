//! Puts the functions that an idle Skeg has run side by side in the program.
//!
//! Linux maps 64 KiB of a program at a time. A start runs little code, but if that is scattered,
//! half of the program becomes resident.

use std::collections::BTreeSet;
use std::fmt::Write;

/// LLVM starts the name of a function's section with one of these, by how often the function ran.
const SECTION_PREFIXES: [&str; 3] = [".text.", ".text.hot.", ".text.unlikely."];

/// Groups of functions, in the order in which they are to lie.
#[derive(Default)]
pub(crate) struct FunctionOrder {
    groups: Vec<Vec<String>>,
    seen: BTreeSet<String>,
}

impl FunctionOrder {
    /// Adds a group with those functions in the output of `llvm-profdata show --covered` that no
    /// earlier group has.
    pub(crate) fn add_group(&mut self, covered: &str) {
        let mut group = Vec::new();
        for line in covered.lines() {
            // A private function has the name of its module in front.
            let symbol = line.split_once(';').map_or(line, |(_, symbol)| symbol);
            if self.seen.insert(symbol.to_owned()) {
                group.push(symbol.to_owned());
            }
        }
        self.groups.push(group);
    }

    /// A linker script that adds to the default layout. Zig takes one of these, and no plain list.
    pub(crate) fn linker_script(&self) -> Result<String, std::fmt::Error> {
        let mut script = "SECTIONS { .text.idle : {\n".to_owned();
        for group in &self.groups {
            script += "*(\n";
            for symbol in group {
                // Link-time optimisation adds a number to a name that two crates have.
                for prefix in SECTION_PREFIXES {
                    writeln!(script, "{prefix}{symbol}*")?;
                }
            }
            script += ")\n";
        }
        Ok(script + "} } INSERT BEFORE .text;\n")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_function_is_in_the_first_group_that_ran_it() {
        let mut order = FunctionOrder::default();
        order.add_group("skeg.1a-cgu.0;_ZN5startE\n");
        order.add_group("redb.2b-cgu.0;_ZN5startE\n_ZN4syncE\n");
        let script = order.linker_script().unwrap().replace('\n', " ");
        assert_eq!(
            script,
            "SECTIONS { .text.idle : { \
             *( .text._ZN5startE* .text.hot._ZN5startE* .text.unlikely._ZN5startE* ) \
             *( .text._ZN4syncE* .text.hot._ZN4syncE* .text.unlikely._ZN4syncE* ) \
             } } INSERT BEFORE .text; "
        );
    }
}
