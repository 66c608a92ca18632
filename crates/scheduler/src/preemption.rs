//! Which pods of lower priority must leave so that a pod fits.

use std::cmp::Reverse;
use std::collections::HashMap;

use crate::reasons::{Reason, Verdict, summary};
use crate::snapshot::family;
use crate::snapshot::pod::Pod;
use crate::{Attempt, Host};

/// So many nodes are compared, or a tenth of all if that is more.
const MIN_CHOICES: usize = 100;

pub(crate) struct Preemption<'a> {
    pub host: &'a Host,
    /// The most important first.
    pub victims: Vec<&'a Pod>,
    broken_budgets: usize,
}

/// Sorts the more important pod first: that of higher priority, or else the one that has run
/// longer.
fn importance(pod: &Pod) -> impl Ord + use<> {
    (Reverse(pod.priority), pod.started.is_none(), pod.started)
}

impl Preemption<'_> {
    fn harm(&self) -> impl Ord + use<> {
        // The offset makes every victim count, whatever the sign of its priority.
        let priorities: i64 = self
            .victims
            .iter()
            .map(|victim| victim.priority - i64::from(i32::MIN))
            .sum();
        let first = self.victims.first();
        let seniority = Reverse(first.map(|victim| importance(victim)));
        (
            self.broken_budgets,
            first.map(|victim| victim.priority),
            priorities,
            self.victims.len(),
            seniority,
        )
    }
}

impl<'a> Attempt<'a> {
    /// Why the pod may not preempt now, if it may not.
    pub(crate) fn restraint(&self, refusals: &[(&Host, Vec<Reason>)]) -> Option<&'static str> {
        if self.view.spec().preemption_policy() == "Never" {
            return Some("not eligible due to preemptionPolicy=Never.");
        }
        let nominated = self.snapshot.nomination(&self.pod.key)?;
        let (_, reasons) = refusals
            .iter()
            .find(|(host, _)| host.slot == nominated.slot)?;
        let is_clearing = nominated
            .pods
            .iter()
            .any(|other| other.is_preempted && other.priority < self.pod.priority);
        (is_clearing && reasons.iter().all(Reason::is_resolvable_by_preemption))
            .then_some("not eligible due to a terminating pod on the nominated node.")
    }

    /// The least harmful way to make room, or a summary of why there is none.
    pub(crate) fn preempt(
        &self,
        refusals: &[(&'a Host, Vec<Reason>)],
        spare_cordoned: bool,
    ) -> Result<Preemption<'a>, String> {
        let mut choices = Vec::<Preemption<'_>>::new();
        let mut obstacles = Vec::new();
        for (host, reasons) in refusals {
            let may_help = reasons.iter().all(Reason::is_resolvable_by_preemption);
            let verdict = Reason::PreemptionNotHelpful.unless(may_help);
            match verdict.and_then(|()| self.make_room(host)) {
                Ok(choice) => choices.push(choice),
                Err(reasons) => obstacles.extend(reasons),
            }
            if choices.len() >= MIN_CHOICES.max(refusals.len() / 10)
                && choices.iter().any(|one| one.broken_budgets == 0)
            {
                break;
            }
        }
        let best = choices.into_iter().min_by_key(|choice| {
            (
                spare_cordoned && choice.host.node.is_cordoned,
                choice.harm(),
            )
        });
        best.ok_or_else(|| summary(refusals.len(), &obstacles))
    }

    /// Removes every lesser pod, then lets back as many as fit: first those that a budget protects.
    fn make_room(&self, host: &'a Host) -> Verdict<Preemption<'a>> {
        let mut victims: Vec<_> = host
            .pods
            .iter()
            .filter(|other| other.priority < self.pod.priority)
            .collect();
        Reason::NoPreemptionVictims.unless(!victims.is_empty())?;
        self.filter_without(host, &victims)?;
        victims.sort_by_key(|victim| importance(victim));
        let mut spent = HashMap::new();
        let mut pleas: Vec<_> = victims
            .iter()
            .map(|&victim| (victim, self.breaks_budget(victim, &mut spent)))
            .collect();
        pleas.sort_by_key(|(_, is_protected)| !is_protected);
        let mut broken_budgets = 0;
        for (pod, is_protected) in pleas {
            let others: Vec<_> = victims
                .iter()
                .copied()
                .filter(|other| !std::ptr::eq(*other, pod))
                .collect();
            match self.filter_without(host, &others) {
                Ok(()) => victims = others,
                Err(_) => broken_budgets += usize::from(is_protected),
            }
        }
        Ok(Preemption {
            host,
            victims,
            broken_budgets,
        })
    }

    fn breaks_budget(&self, pod: &'a Pod, spent: &mut HashMap<&'a skeg_client::Key, i64>) -> bool {
        let mut breaks = false;
        for (key, budget) in self
            .snapshot
            .objects
            .budgets
            .in_namespace(&pod.key.namespace)
        {
            if family::matches(&budget.selector, &pod.family.labels)
                && !budget.disrupted.contains(&pod.key.name)
            {
                let spent = spent.entry(key).or_default();
                *spent += 1;
                breaks |= *spent > budget.allowed;
            }
        }
        breaks
    }
}
