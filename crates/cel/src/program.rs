//! [`Env`], which declares what expressions can refer to, and the [`Program`] that is compiled in
//! it.

use std::collections::HashMap;

use skeg_object::Str;
use skeg_release::Release;

use crate::syntax::Expr;
use crate::{CompileError, Shape, Type, estimate};

/// Whether an expression is being written now or was already stored. Upstream has an environment
/// for each: `NewExpressions` and `StoredExpressions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// It is being written to a cluster of this release. It may use only the functions that the
    /// previous release has, so that the cluster can be rolled back.
    New(Release),
    /// It may use every function.
    Stored,
}

/// An environment: the inputs and variables that expressions can refer to.
#[derive(Default)]
pub struct Env {
    /// The name and type of each input. One without a type keeps its index, but cannot be used.
    pub(crate) inputs: Vec<(&'static str, Option<Type>)>,
    /// The fields of `variables`.
    pub(crate) variables: HashMap<Str, Result<Program, CompileError>>,
    /// Whether it is for device selectors, which have `cel.bind`.
    pub(crate) is_for_devices: bool,
    /// Whether it is for mutations, which can build an `Object` or a `JSONPatch`.
    pub(crate) has_patch_types: bool,
}

/// An expression that is ready to run.
pub struct Program {
    pub(crate) root: Expr,
    /// A bit for each input that it refers to.
    pub(crate) used: u64,
    pub(crate) pattern_states: u64,
}

impl Env {
    /// Declares the inputs. A [`Scope`](crate::Scope) takes their values in the same order.
    pub fn new(inputs: impl IntoIterator<Item = (&'static str, Type)>) -> Self {
        Self {
            inputs: inputs
                .into_iter()
                .map(|(name, ty)| (name, Some(ty)))
                .collect(),
            ..Self::default()
        }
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
