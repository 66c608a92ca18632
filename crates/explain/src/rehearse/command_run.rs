//! How a program of a rehearsal went, and what the report says of that.

use std::fmt;

use skeg_confine::{Blocked, Obstacle};
use skeg_object::value;

use crate::report::{Code, Finding};

/// What a program is to a rehearsal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    /// It makes the change, and ends.
    Command,
    /// It reacts to the change, and should run until the rehearsal is over. This is its index
    /// among the operators.
    Operator(usize),
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Command => "command",
            Self::Operator(_) => "operator",
        })
    }
}

/// How one of the user's programs went.
pub struct CommandRun {
    /// What it was to the rehearsal.
    pub role: Role,
    /// Its first word.
    pub program: String,
    /// A sentence about how it went wrong, if it did.
    pub failure: Option<String>,
    /// Whether processes that it had started were still running when it ended.
    pub has_left_processes: bool,
    /// What its confinement has stopped, or `None` if it had none.
    pub blocked: Option<Blocked>,
}

impl CommandRun {
    pub(super) fn findings(&self) -> Vec<Finding> {
        let (kind, code) = match self.role {
            Role::Command => ("Command", Code::CommandFailed),
            Role::Operator(_) => ("Operator", Code::OperatorFailed),
        };
        let program = value!({"kind": kind, "metadata": {"name": (self.program.as_str())}});
        let mut findings = Vec::new();
        for (server, obstacle) in self.blocked.iter().flat_map(|blocked| &blocked.at_gate) {
            if *obstacle == Obstacle::Cluster {
                let cause = format!(
                    "It tried to reach the real cluster at {server}, and was stopped. That part of \
                     it was not rehearsed."
                );
                let fix = "Let it use the KUBECONFIG that it is given, and no other.";
                findings.push(Finding::new(Code::ClusterBlocked, &program, cause).with_fix(fix));
            }
        }
        if let Some(why) = &self.failure {
            findings.push(Finding::new(code, &program, why));
        }
        findings
    }

    pub(super) fn gaps(&self) -> Vec<String> {
        let role = self.role;
        let mut gaps = Vec::new();
        if self.has_left_processes {
            gaps.push(format!(
                "The {role} left processes running, and what they do later was not rehearsed."
            ));
        }
        let Some(blocked) = &self.blocked else {
            gaps.push(format!(
                "The {role} was not confined, so it may have changed a real cluster too."
            ));
            return gaps;
        };
        for (server, obstacle) in &blocked.at_gate {
            if *obstacle != Obstacle::Cluster {
                gaps.push(format!("The {role} was kept from {server}, as {obstacle}."));
            }
        }
        if blocked.has_bypassed_proxy {
            gaps.push(
                match role {
                    Role::Command => {
                        "The command tried to reach a host without HTTPS_PROXY, which failed."
                    }
                    Role::Operator(_) => {
                        "The operator tried to reach a pod or another host, which failed."
                    }
                }
                .to_owned(),
            );
        }
        gaps
    }
}
