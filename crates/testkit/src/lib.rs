//! What a throwaway cluster offers for testing an operator.
//!
//! - [`Faults`] decides which requests and watch events go wrong. The server then makes that happen.
//! - An [`Observer`] is told of every request. [`RbacReport`] is one, and says what the clients
//!   needed.
//!
//! Neither applies to the [`TEST_USER`], as whom a test sets things up and checks them.

#![warn(missing_docs)]

mod faults;
mod observer;
mod report;

pub use self::faults::{Fault, FaultLog, Faults, Injection, InvalidRule, Occasion, Rule};
pub use self::observer::{Answer, Observer};
pub use self::report::RbacReport;

/// The administrator who gets no faults, and is left out of the report.
pub const TEST_USER: &str = "skeg:test";
