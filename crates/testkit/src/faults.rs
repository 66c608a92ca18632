//! Decides which requests and watch events go wrong, as they now and then do in a real cluster.
//!
//! A test asks for single faults by `rules`, and `seeded` picks them by chance. None breaks a
//! guarantee of the API: a correct client copes with all of them.

mod log;
mod rules;
mod seeded;

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use skeg_object::{Access, User};
use tokio::sync::watch;

pub use self::log::FaultLog;
pub use self::rules::{InvalidRule, Rule};
use self::seeded::Dice;
use crate::TEST_USER;

/// For how long a restarting server refuses requests.
const DOWNTIME: Duration = Duration::from_millis(300);
const MAX_RULES: usize = 1000;

/// What goes wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fault {
    /// Someone else has written the object first.
    Conflict,
    /// The request is refused with a 429, and is to be sent again after a second.
    TooManyRequests,
    /// The request fails with a 500, and has no effect.
    InternalError,
    /// The write is made, but its client gets a 504.
    LostAnswer,
    /// The server ends all watches, is unavailable for a moment, and forgets their history.
    Restart,
    /// The watch ends before its next events. Its client can resume it.
    DroppedWatch,
    /// The watch's next events come late.
    LateWatch,
    /// The watch ends with a 410 in place of its next events, so its client has to list again.
    ExpiredWatch,
}

/// A moment at which a fault may strike.
#[derive(Clone, Copy)]
pub enum Occasion {
    /// A request has arrived. For a watch, this is the resourceVersion that it resumes from, or 0.
    Request(u64),
    /// A watch is about to send events.
    Events,
}

/// What the server has to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Injection {
    /// Make this fault happen.
    Fault(Fault),
    /// Give the object a new resourceVersion first. That is a conflict only for a client that has
    /// sent one, as in a real cluster.
    Touch,
    /// Refuse the request, as a restart is under way.
    Unavailable,
}

impl Fault {
    const ALL: [Self; 8] = [
        Self::Conflict,
        Self::TooManyRequests,
        Self::InternalError,
        Self::LostAnswer,
        Self::Restart,
        Self::DroppedWatch,
        Self::LateWatch,
        Self::ExpiredWatch,
    ];

    fn can_strike(self, occasion: Occasion, verb: &str) -> bool {
        let is_request = matches!(occasion, Occasion::Request(_));
        match self {
            Self::Conflict => matches!(verb, "update" | "patch" | "delete"),
            Self::LostAnswer => !matches!(verb, "get" | "list" | "watch"),
            Self::TooManyRequests | Self::InternalError | Self::Restart => is_request,
            Self::DroppedWatch | Self::LateWatch | Self::ExpiredWatch => !is_request,
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Conflict => "conflict",
            Self::TooManyRequests => "too-many-requests",
            Self::InternalError => "internal-error",
            Self::LostAnswer => "lost-answer",
            Self::Restart => "restart",
            Self::DroppedWatch => "dropped-watch",
            Self::LateWatch => "late-watch",
            Self::ExpiredWatch => "expired-watch",
        })
    }
}

/// The faults of one cluster.
pub struct Faults {
    state: Mutex<State>,
    log: Arc<FaultLog>,
    restarts: watch::Sender<()>,
}

#[derive(Default)]
struct State {
    rules: Vec<Rule>,
    dice: Option<Dice>,
    last_restart: Option<Restart>,
}

struct Restart {
    time: Instant,
    /// No watch can resume from before this revision.
    revision: u64,
}

impl Faults {
    /// Without a seed, there are only the faults that rules ask for.
    pub fn new(seed: Option<u64>, log: Arc<FaultLog>) -> Self {
        let state = State {
            dice: seed.map(Dice::new),
            ..State::default()
        };
        Self {
            state: Mutex::new(state),
            log,
            restarts: watch::Sender::new(()),
        }
    }

    /// Whether a user's requests may get faults.
    pub fn apply_to(user: &User) -> bool {
        user.name != TEST_USER
    }

    /// Adds a rule, which comes after those that are there.
    pub fn add(&self, rule: Rule) -> Result<(), InvalidRule> {
        rule.check()?;
        let rules = &mut self.state.lock().rules;
        if rules.len() >= MAX_RULES {
            return Err(InvalidRule::TooMany(MAX_RULES));
        }
        rules.push(rule);
        Ok(())
    }

    /// Drops all rules.
    pub fn clear(&self) {
        self.state.lock().rules.clear();
    }

    /// How many faults the rules have yet to inject.
    pub fn pending(&self) -> u64 {
        self.state.lock().rules.iter().map(Rule::remaining).sum()
    }

    /// Completes at the next restart.
    pub fn next_restart(&self) -> impl Future<Output = ()> + use<> {
        let mut restarts = self.restarts.subscribe();
        // The sender goes only with the server.
        async move { restarts.changed().await.unwrap_or_default() }
    }

    /// Decides what goes wrong now, if anything. `revision` is the store's.
    pub fn choose(
        &self,
        occasion: Occasion,
        user: &str,
        access: &Access<'_>,
        revision: u64,
    ) -> Option<Injection> {
        let mut state = self.state.lock();
        if let Some(consequence) = state.after_restart(occasion) {
            return Some(consequence);
        }
        let (fault, is_by_rule) = match state.by_rule(occasion, user, access) {
            Some(fault) => (fault, true),
            None => (state.dice.as_mut()?.roll(occasion, access)?, false),
        };
        self.log.add(fault, access);
        if fault == Fault::Restart {
            let time = Instant::now();
            state.last_restart = Some(Restart { time, revision });
            self.restarts.send_replace(());
        }
        Some(match fault {
            Fault::Restart => Injection::Unavailable,
            Fault::Conflict if !is_by_rule => Injection::Touch,
            fault => Injection::Fault(fault),
        })
    }
}

impl State {
    fn after_restart(&self, occasion: Occasion) -> Option<Injection> {
        let restart = self.last_restart.as_ref()?;
        let Occasion::Request(resumed_from) = occasion else {
            return None;
        };
        if restart.time.elapsed() < DOWNTIME {
            return Some(Injection::Unavailable);
        }
        let is_forgotten = (1..restart.revision).contains(&resumed_from);
        is_forgotten.then_some(Injection::Fault(Fault::ExpiredWatch))
    }

    fn by_rule(&mut self, occasion: Occasion, user: &str, access: &Access<'_>) -> Option<Fault> {
        let mut rules = self.rules.iter_mut();
        let fault = rules.find_map(|rule| rule.strike(occasion, user, access))?;
        self.rules.retain(|rule| rule.remaining() > 0);
        Some(fault)
    }
}

/// The resource of a request as kubectl writes it, such as `deployments.apps/status`.
pub(crate) fn resource_name(access: &Access<'_>) -> String {
    let mut name = access.resource.to_owned();
    for (separator, part) in [('.', access.group), ('/', access.subresource)] {
        if !part.is_empty() {
            name.push(separator);
            name.push_str(part);
        }
    }
    name
}
