//! The Common Expression Language (CEL), with Kubernetes' libraries and cost model. Nothing here
//! does I/O.
//!
//! An [`Env`] compiles source into a [`Program`]: it parses, checks types and validates literals. A
//! [`Scope`] runs programs over borrowed value trees, within a [`Budget`]. The modules
//! [`admission`], [`device`] and [`identity`] declare the environments that Kubernetes defines.
//! The environment for a CRD's validation rules is built from its schema, in `skeg-kinds`.

#![warn(missing_docs)]

pub mod admission;
mod budget;
mod check;
mod compile;
mod cost;
pub mod device;
mod error;
mod estimate;
mod eval;
pub mod identity;
mod library;
mod program;
mod shape;
mod syntax;
#[cfg(test)]
mod tests;
mod types;
mod value;
mod words;

pub use budget::Budget;
pub use error::{CompileError, EvalError, VariableError};
pub use eval::{Input, Scope};
pub use library::authorizer::Authorizer;
pub use program::{Env, Origin, Program};
pub use shape::{Form, Identity, Shape};
pub use types::Type;
pub use value::{Answer, Question};
pub use words::is_identifier;

/// Trims the result of a `messageExpression`. Returns `None` if it is empty, over 5 KiB or more
/// than one line, so that a fallback must be used.
pub fn usable_message(text: &str) -> Option<&str> {
    Some(text.trim()).filter(|text| (1..=5 << 10).contains(&text.len()) && !text.contains('\n'))
}
