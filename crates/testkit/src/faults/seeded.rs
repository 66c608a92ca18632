//! The faults of `--faults SEED`.
//!
//! The seed first picks some kinds of fault and a rate, as runs that differ in those find more than
//! runs that all have a little of everything. Whether the nth request of a kind fails then depends
//! only on the seed, and not on how requests of other kinds fall between.

use std::collections::HashMap;

use fastrand::Rng;
use skeg_object::Access;

use super::{Fault, Occasion, resource_name};

const RATES: [f64; 3] = [0.15, 0.3, 0.6];
/// An informer waits twice as long after each failure, from about a second on. With more than this
/// many for one resource, a correct operator would miss a test's deadline.
const MAX_INFORMER_FAULTS: u32 = 2;

pub(super) struct Dice {
    seed: u64,
    enabled: Vec<Fault>,
    rate: f64,
    /// By the verb and the resource.
    histories: HashMap<String, History>,
    informer_faults: HashMap<String, u32>,
}

#[derive(Default)]
struct History {
    count: u64,
    has_just_failed: bool,
}

impl Dice {
    pub(super) fn new(seed: u64) -> Self {
        let mut random = rng(seed, "", 0);
        let mut enabled = Fault::ALL.to_vec();
        random.shuffle(&mut enabled);
        enabled.truncate(random.usize(2..=5));
        Self {
            seed,
            enabled,
            rate: RATES[random.usize(..RATES.len())],
            histories: HashMap::new(),
            informer_faults: HashMap::new(),
        }
    }

    pub(super) fn roll(&mut self, occasion: Occasion, access: &Access<'_>) -> Option<Fault> {
        let resource = resource_name(access);
        let kind = match occasion {
            Occasion::Request(_) => format!("{} {resource}", access.verb),
            Occasion::Events => format!("events {resource}"),
        };
        let history = self.histories.entry(kind.clone()).or_default();
        history.count += 1;
        let mut random = rng(self.seed, &kind, history.count);
        // The retry always gets through, so a client that retries makes progress.
        if std::mem::take(&mut history.has_just_failed) || random.f64() >= self.rate {
            return None;
        }
        let possible = self.enabled.iter().copied();
        let possible = possible.filter(|fault| fault.can_strike(occasion, access.verb));
        let fault = random.choice(possible.collect::<Vec<_>>())?;

        let is_for_informer = matches!(access.verb, "list" | "watch")
            && !matches!(fault, Fault::LateWatch | Fault::TooManyRequests);
        if is_for_informer {
            let count = self.informer_faults.entry(resource).or_default();
            *count += 1;
            if *count > MAX_INFORMER_FAULTS {
                return None;
            }
        }
        if fault == Fault::Restart {
            self.enabled.retain(|fault| *fault != Fault::Restart);
        }
        history.has_just_failed = true;
        Some(fault)
    }
}

/// A generator that is the same in every release and on every machine, unlike one from std's hashes.
fn rng(seed: u64, text: &str, count: u64) -> Rng {
    let parts = text.bytes().map(u64::from).chain([count]);
    Rng::with_seed(parts.fold(seed, |state, part| Rng::with_seed(state).u64(..) ^ part))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(dice: &mut Dice, verb: &str, resource: &str) -> Option<Fault> {
        let access = Access {
            verb,
            resource,
            ..Access::default()
        };
        dice.roll(Occasion::Request(0), &access)
    }

    #[test]
    fn a_seed_repeats_its_faults_whatever_other_requests_come_between() {
        let mut seen = Vec::new();
        for seed in 0..40 {
            let mut alone = Dice::new(seed);
            let mut among_others = Dice::new(seed);
            // The one restart goes to whichever request comes to it first.
            for dice in [&mut alone, &mut among_others] {
                dice.enabled.retain(|fault| *fault != Fault::Restart);
            }
            let mut has_just_failed = false;
            for _ in 0..30 {
                request(&mut among_others, "create", "secrets");
                let fault = request(&mut alone, "update", "pods");
                assert_eq!(request(&mut among_others, "update", "pods"), fault);
                assert!(!(has_just_failed && fault.is_some()), "seed {seed}");
                has_just_failed = fault.is_some();
                seen.extend(fault);
            }
        }
        for fault in &Fault::ALL[..4] {
            assert!(seen.contains(fault), "{fault}");
        }
    }

    #[test]
    fn a_read_gets_no_fault_of_a_write() {
        for seed in 0..40 {
            let mut dice = Dice::new(seed);
            for fault in (0..30).filter_map(|_| request(&mut dice, "get", "pods")) {
                assert!(!matches!(fault, Fault::Conflict | Fault::LostAnswer));
            }
        }
    }
}
