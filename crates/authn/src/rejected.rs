//! Why a credential was refused.

use std::fmt::Display;

/// Why a client's credentials were refused. The client gets a bare 401; this is for the log and for
/// TokenReviews.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Rejected(String);

impl Rejected {
    pub fn because(why: impl Display) -> Self {
        Self(why.to_string())
    }
}
