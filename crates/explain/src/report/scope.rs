//! What a report rests on, and what no report of its kind can tell. Every report says both, so that
//! "No findings" is not taken for more than it is.

use std::collections::BTreeSet;

use skeg_object::Str;

use super::counted;
use crate::Motion;
use crate::source::Contents;

#[derive(Clone, Default)]
pub(crate) struct Scope {
    /// How many objects were read from the source.
    pub objects: usize,
    /// Their kinds.
    pub kinds: BTreeSet<Str>,
    /// With whose permissions the change was made.
    pub user: Option<Str>,
    pub not_examined: Vec<&'static str>,
}

impl Scope {
    pub(crate) fn of(source: &Contents, motion: Motion) -> Self {
        let permissions = source.permissions.as_ref();
        let mut not_examined = match motion {
            Motion::Frozen => vec!["logs", "metrics", "the network"],
            Motion::Running | Motion::Skipping => vec!["images", "what programs do", "the network"],
        };
        if let Some(operators) = &source.operators {
            not_examined = vec!["images", "what pods do", "the network"];
            if operators.are_administrators() {
                not_examined.push("the operator's permissions");
            }
        }
        if motion == Motion::Running && permissions.is_none() {
            not_examined.push("your permissions");
        }
        if source.is_offline {
            not_examined.push("how it fits any real cluster");
        }
        let kinds = source.objects.iter().map(|object| object.kind());
        Self {
            objects: source.objects.len(),
            kinds: kinds.map(Str::from).collect(),
            user: permissions.map(|permissions| permissions.user.name.clone()),
            not_examined,
        }
    }

    pub(super) fn describe(&self) -> String {
        let mut examined = match self.objects {
            0 => "an empty cluster".to_owned(),
            count => format!(
                "{} of {}",
                counted(count, "object"),
                counted(self.kinds.len(), "kind")
            ),
        };
        if let Some(user) = &self.user {
            examined += &format!(", as {user}");
        }
        let not_examined = self.not_examined.join(", ");
        format!("Examined {examined}. Not examined: {not_examined}.")
    }
}
