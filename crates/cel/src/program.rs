//! Compiles expressions.

use std::collections::HashMap;

use skeg_object::Str;

use crate::syntax::{self, Expr};
use crate::{CompileError, Shape, Type, check, estimate};

/// Where an expression comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It may use only what the release before this one has, so that a cluster can be rolled back.
    New,
    Stored,
}

/// What expressions can refer to.
#[derive(Default)]
pub struct Env {
    /// An input without a type cannot be used.
    pub(crate) inputs: Vec<(&'static str, Option<Type>)>,
    /// The fields of `variables`.
    pub(crate) variables: HashMap<Str, Result<Program, CompileError>>,
    /// Whether `cel.bind` exists.
    pub(crate) has_bind: bool,
}

/// An expression that is ready to run.
pub struct Program {
    pub(crate) root: Expr,
    /// A bit for each input that it refers to.
    pub(crate) used: u64,
    pub(crate) pattern_states: u64,
}

impl Env {
    /// A [`Scope`](crate::Scope) takes the values of the inputs in the same order.
    pub fn new(inputs: impl IntoIterator<Item = (&'static str, Type)>) -> Self {
        Self {
            inputs: inputs
                .into_iter()
                .map(|(name, ty)| (name, Some(ty)))
                .collect(),
            ..Self::default()
        }
    }

    /// Compiles an expression whose type must be one of `results`, unless there are none.
    pub fn compile(
        &self,
        source: &str,
        origin: Origin,
        results: &[Type],
    ) -> Result<Program, CompileError> {
        let program = syntax::parse(source, self.has_bind)
            .and_then(|root| check::check(root, self, origin, results));
        program.map_err(|flaw| flaw.locate(source))
    }

    /// Lets later expressions use this one as `variables.NAME`. If it does not compile, they fail
    /// when they do.
    pub fn define(&mut self, name: &str, source: &str, origin: Origin) -> Result<(), CompileError> {
        let program = self.compile(source, origin, &[]);
        let outcome = program.as_ref().map(drop).map_err(Clone::clone);
        self.variables.insert(name.into(), program);
        outcome
    }
}

impl Program {
    /// Bounds the time and memory that compiling constant regular expressions takes.
    pub const MAX_PATTERN_STATES: u64 = 2_000_000;

    /// Whether it refers to the input at `index`.
    pub fn uses(&self, index: usize) -> bool {
        self.used >> index & 1 == 1
    }

    /// The most that it can cost if every input has the shape `input`.
    pub fn max_cost(&self, input: &Shape) -> u64 {
        estimate::max_cost(&self.root, input)
    }

    /// The combined size of its constant regular expressions, which take memory once they have run.
    pub fn pattern_states(&self) -> u64 {
        self.pattern_states
    }
}
