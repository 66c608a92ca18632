//! Preemption: finds the node on which deleting pods of lower priority does the least harm and
//! makes room for a pod. This is upstream's `DefaultPreemption` plugin.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};

use skeg_object::Time;

use crate::reasons::{Reason, Verdict, summary};
use crate::snapshot::family;
use crate::snapshot::pod::Pod;
use crate::{Attempt, Host, Snapshot};

/// This many candidate nodes are compared, or a tenth of all nodes if that is more.
const MIN_CHOICES: usize = 100;

/// Why a pod preempts nothing. The texts are upstream's.
#[derive(Debug, thiserror::Error)]
pub(crate) enum NoPreemption {
    #[error("not eligible due to preemptionPolicy=Never.")]
    PolicyIsNever,
    #[error("not eligible due to a terminating pod on the nominated node.")]
    VictimsAreTerminating,
    /// It would help on no node. This holds the summary of the reasons.
    #[error("{0}")]
    NoCandidate(String),
}

/// One way to make room for a pod.
pub(crate) struct Preemption<'a> {
    pub host: &'a Host,
    /// The pods to delete, the most important first.
    pub victims: Vec<&'a Pod>,
    /// How many of the victims a PodDisruptionBudget protects.
    broken_budgets: usize,
}

/// Sorts the more important pod first, like upstream's `MoreImportantPod`: the one of higher
/// priority, or else the one that has run longer.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Importance {
    priority: Reverse<i64>,
    is_not_started: bool,
    started: Option<Time>,
}

pub(crate) fn importance(pod: &Pod) -> Importance {
    Importance {
        priority: Reverse(pod.priority),
        is_not_started: pod.started.is_none(),
        started: pod.started,
    }
}

/// What a preemption costs, like upstream's `pickOneNodeForPreemption`. The lowest is chosen, and
/// earlier fields count before later ones.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Harm {
    broken_budgets: usize,
    highest_priority: Option<i64>,
    sum_of_priorities: i64,
    victims: usize,
    most_important_victim: Reverse<Option<Importance>>,
}

impl Preemption<'_> {
    fn harm(&self) -> Harm {
        // The offset makes every victim count, whatever the sign of its priority.
        let priorities = self
            .victims
            .iter()
            .map(|victim| victim.priority - i64::from(i32::MIN));
        let first = self.victims.first();
        Harm {
            broken_budgets: self.broken_budgets,
            highest_priority: first.map(|victim| victim.priority),
            sum_of_priorities: priorities.sum(),
            victims: self.victims.len(),
            most_important_victim: Reverse(first.map(|victim| importance(victim))),
        }
    }
}

impl<'a> Attempt<'a> {
    /// Fails if the pod never preempts, or if its earlier victims are still terminating.
    pub(crate) fn check_eligible_to_preempt(
        &self,
        refusals: &[(&Host, Vec<Reason>)],
    ) -> Result<(), NoPreemption> {
        if self.view.spec().preemption_policy() == "Never" {
            return Err(NoPreemption::PolicyIsNever);
        }
        if let Some(nominated) = self.snapshot.nomination(&self.pod.key)
            && let Some((_, reasons)) = refusals
                .iter()
                .find(|(host, _)| host.slot == nominated.slot)
            && reasons.iter().all(Reason::is_resolvable_by_preemption)
            && nominated
                .pods
                .iter()
                .any(|other| other.is_preempted && other.priority < self.pod.priority)
        {
            return Err(NoPreemption::VictimsAreTerminating);
        }
        Ok(())
    }

    /// Finds the least harmful way to make room. With `spare_cordoned`, a cordoned node comes last.
    pub(crate) fn preempt(
        &self,
        refusals: &[(&'a Host, Vec<Reason>)],
        spare_cordoned: bool,
    ) -> Result<Preemption<'a>, NoPreemption> {
        let mut choices = Vec::<Preemption<'_>>::new();
        let mut obstacles = Vec::new();
        for (host, reasons) in refusals {
            let may_help = reasons.iter().all(Reason::is_resolvable_by_preemption);
            let verdict = Reason::PreemptionNotHelpful.unless(may_help);
            match verdict.and_then(|()| self.select_victims_on_node(host)) {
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
        best.ok_or_else(|| NoPreemption::NoCandidate(summary(refusals.len(), &obstacles)))
    }

    /// Chooses the victims on one node. It removes every pod of lower priority, and then reprieves
    /// as many as still fit: first those that a PodDisruptionBudget protects, and the more
    /// important first.
    fn select_victims_on_node(&self, host: &'a Host) -> Verdict<Preemption<'a>> {
        let mut victims: Vec<_> = host
            .pods
            .iter()
            .filter(|other| self.snapshot.is_outranked(other, self.pod.priority))
            .collect();
        Reason::NoPreemptionVictims.unless(!victims.is_empty())?;
        self.filter_without(host, &victims)?;
        victims.sort_by_key(|victim| importance(victim));
        let mut spent = HashMap::new();
        let mut to_reprieve: Vec<_> = victims
            .iter()
            .map(|&victim| (victim, breaks_budget(self.snapshot, victim, &mut spent)))
            .collect();
        to_reprieve.sort_by_key(|(_, is_protected)| !is_protected);
        let mut broken_budgets = 0;
        for (pod, is_protected) in to_reprieve {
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
        if victims
            .iter()
            .any(|victim| self.snapshot.disruption_group(victim).is_some())
        {
            victims = with_whole_groups(self.snapshot, victims);
            spent.clear();
            let protected = victims
                .iter()
                .filter(|victim| breaks_budget(self.snapshot, victim, &mut spent));
            broken_budgets = protected.count();
        }
        Ok(Preemption {
            host,
            victims,
            broken_budgets,
        })
    }
}

/// Adds the other pods of each PodGroup that may only be disrupted as a whole.
fn with_whole_groups<'a>(snapshot: &'a Snapshot, mut victims: Vec<&'a Pod>) -> Vec<&'a Pod> {
    let groups: BTreeSet<_> = victims
        .iter()
        .filter_map(|victim| snapshot.disruption_group(victim))
        .collect();
    victims.retain(|victim| snapshot.disruption_group(victim).is_none());
    for group in groups {
        victims.extend(snapshot.members_of(group));
    }
    victims.sort_by_key(|victim| importance(victim));
    victims
}

/// Counts a victim against each PodDisruptionBudget that selects it. Returns whether any of
/// them has then spent more than it allows.
pub(crate) fn breaks_budget<'a>(
    snapshot: &'a Snapshot,
    pod: &'a Pod,
    spent: &mut HashMap<&'a skeg_client::Key, i64>,
) -> bool {
    let mut breaks = false;
    for (key, budget) in snapshot.objects.budgets.in_namespace(&pod.key.namespace) {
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
