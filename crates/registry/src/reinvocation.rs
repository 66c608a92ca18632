//! What admission remembers between its two rounds of mutation.
//!
//! If a policy or a webhook changes an object, all mutating plugins run once more. A policy or a
//! webhook then runs only if it asks for that (`reinvocationPolicy: IfNeeded`), and if the object
//! has changed since it last saw it.

use skeg_object::Value;

use crate::{Admission, Call};

/// The state of one attempt's mutating phase, like upstream's `ReinvocationContext`.
#[derive(Default)]
pub(crate) struct Reinvocation {
    pub is_requested: bool,
    /// The record of each plugin's first round, by the plugin's address.
    first_rounds: Vec<(usize, Invocations)>,
    pub is_second_round: bool,
}

/// One plugin's record of the policies or webhooks that it has run.
#[derive(Default)]
pub struct Invocations {
    is_second_round: bool,
    has_changed_object: bool,
    /// The keys of those that ask for reinvocation, and have seen the object as it is.
    up_to_date: Vec<String>,
    /// The keys of those that ask for reinvocation, and have not.
    due: Vec<String>,
    /// The object as the first round left it.
    output: Value,
}

impl Invocations {
    /// Whether the plugins are running for the second time.
    pub fn is_second_round(&self) -> bool {
        self.is_second_round
    }

    /// Whether the policy or webhook with this key is to run now.
    pub fn is_due(&self, key: impl FnOnce() -> String) -> bool {
        !self.is_second_round || self.due.contains(&key())
    }

    /// Notes that a policy or webhook that asks for reinvocation has run.
    pub fn add_reinvocable(&mut self, key: String) {
        self.up_to_date.push(key);
    }

    /// Notes a change to the object, which none of those that have run so far has seen.
    pub fn note_change(&mut self) {
        self.has_changed_object = true;
        self.due.append(&mut self.up_to_date);
    }
}

fn address(plugin: &dyn Admission) -> usize {
    std::ptr::from_ref(plugin).addr()
}

impl Call<'_> {
    /// Starts a round of a plugin that runs policies or webhooks on `object`.
    pub fn begin_invocations(&self, plugin: &dyn Admission, object: Option<&Value>) -> Invocations {
        let mut state = self.reinvocation.lock();
        let mut records = state.first_rounds.iter_mut();
        let first_round = records.find(|(owner, _)| *owner == address(plugin));
        let mut invocations = match first_round {
            Some((_, record)) => std::mem::take(record),
            None => Invocations::default(),
        };
        invocations.is_second_round = state.is_second_round;
        if state.is_second_round && object != Some(&invocations.output) {
            invocations.note_change();
        }
        invocations
    }

    /// Ends a plugin's round, which has left the object as `object`.
    pub fn end_invocations(
        &self,
        plugin: &dyn Admission,
        mut invocations: Invocations,
        object: Option<&Value>,
    ) {
        let Some(object) = object.filter(|_| !invocations.is_second_round) else {
            return;
        };
        let mut state = self.reinvocation.lock();
        state.is_requested |= invocations.has_changed_object;
        if !invocations.up_to_date.is_empty() || !invocations.due.is_empty() {
            invocations.output = object.clone();
            state.first_rounds.push((address(plugin), invocations));
        }
    }
}
