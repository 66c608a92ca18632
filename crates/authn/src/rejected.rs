//! The error of every authenticator.

use std::fmt::Display;

/// The reason why a credential was rejected. The client gets only a 401; the reason is for the log
/// and for TokenReviews.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(String);

impl Rejected {
    /// Creates a rejection with this reason.
    pub fn because(why: impl Display) -> Self {
        Self(why.to_string())
    }
}
