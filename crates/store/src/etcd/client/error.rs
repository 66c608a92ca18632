//! Why a request to etcd failed, and whether it is safe to send again.

/// The gRPC status codes that Skeg tells apart.
pub(crate) mod code {
    pub(crate) const OK: u8 = 0;
    pub(crate) const CANCELLED: u8 = 1;
    pub(crate) const UNKNOWN: u8 = 2;
    pub(crate) const INVALID_ARGUMENT: u8 = 3;
    pub(crate) const DEADLINE_EXCEEDED: u8 = 4;
    pub(crate) const NOT_FOUND: u8 = 5;
    pub(crate) const PERMISSION_DENIED: u8 = 7;
    pub(crate) const RESOURCE_EXHAUSTED: u8 = 8;
    pub(crate) const UNAVAILABLE: u8 = 14;
    pub(crate) const UNAUTHENTICATED: u8 = 16;
}

/// Why a request has no answer. No message names the member's address, since clients may see it.
#[derive(Clone, Debug, thiserror::Error, PartialEq, Eq)]
pub enum Error {
    /// Nothing of the request has left this process.
    #[error("{0}")]
    Unsent(String),
    /// The connection failed after the request may have been sent.
    #[error("the connection broke: {0}")]
    Broken(String),
    /// etcd answered with an error.
    #[error("{}", .message.replace(char::is_control, " "))]
    Refused {
        /// The gRPC status code.
        code: u8,
        /// etcd's message.
        message: String,
    },
}

impl Error {
    /// Whether the same request would always be refused, as one that is too large is.
    pub fn is_invalid(&self) -> bool {
        match self {
            Self::Refused {
                code: code::INVALID_ARGUMENT,
                ..
            } => true,
            Self::Refused {
                code: code::RESOURCE_EXHAUSTED,
                message,
            } => message.contains("larger than max"),
            _ => false,
        }
    }

    /// Whether the same request may succeed soon, as after a leader election.
    pub fn is_transient(&self) -> bool {
        let Self::Refused { code, .. } = *self else {
            return true;
        };
        matches!(
            code,
            code::CANCELLED | code::UNKNOWN | code::DEADLINE_EXCEEDED | code::UNAVAILABLE
        )
    }

    /// Whether the revision that was asked for has been compacted.
    pub fn is_compacted(&self) -> bool {
        matches!(self, Self::Refused { message, .. } if message.ends_with("has been compacted"))
    }

    /// Whether a write is known to have changed nothing. "Database space exceeded" is not such a
    /// case: etcd applies the write that fills it, and then reports it as failed.
    pub fn had_no_effect(&self) -> bool {
        match self {
            Self::Unsent(_) => true,
            Self::Refused {
                code: code::NOT_FOUND | code::PERMISSION_DENIED | code::UNAUTHENTICATED,
                ..
            } => true,
            Self::Refused {
                code: code::RESOURCE_EXHAUSTED,
                message,
            } if message.ends_with("too many requests") => true,
            _ => self.is_invalid(),
        }
    }

    pub(crate) fn broken(error: &dyn std::error::Error) -> Self {
        Self::Broken(root_cause(error))
    }

    pub(crate) fn unsent(error: impl std::error::Error) -> Self {
        Self::Unsent(root_cause(&error))
    }
}

fn root_cause(error: &dyn std::error::Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
