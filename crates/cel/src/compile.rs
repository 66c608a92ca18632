//! Compiles source in an [`Env`]: runs the parser, and then the type checker.

use crate::{CompileError, Env, Origin, Program, Type, check, syntax};

impl Env {
    /// Compiles an expression. Its type must be one of `results`, unless that is empty.
    pub fn compile(
        &self,
        source: &str,
        origin: Origin,
        results: &[Type],
    ) -> Result<Program, CompileError> {
        let program = syntax::parse(source, self.is_for_devices)
            .and_then(|root| check::check(root, self, origin, results));
        program.map_err(|issue| issue.locate(source))
    }

    /// Compiles an expression that later ones can use as `variables.NAME`. If it does not compile,
    /// the name is still defined, and using it fails at run time.
    pub fn define(&mut self, name: &str, source: &str, origin: Origin) -> Result<(), CompileError> {
        let program = self.compile(source, origin, &[]);
        let outcome = match &program {
            Ok(_) => Ok(()),
            Err(error) => Err(error.clone()),
        };
        self.variables.insert(name.into(), program);
        outcome
    }
}
