//! The limits on evaluation.
//!
//! There are two measures. *Cost* is upstream's, and decides which rules are allowed to run. It
//! leaves some things nearly free, such as comparing deep values or doubling a list. *Work* counts
//! what is really done, and so bounds time and memory.

use crate::EvalError;
use crate::error::EvalResult;

/// Reading this many bytes is one unit of work, as is visiting one value.
const BYTES_READ: usize = 64;
/// Allocating this many bytes is one unit of work.
const BYTES_ALLOCATED: usize = 4;
/// The most work that one expression may do.
const WORK_PER_CALL: u64 = 25_000_000;
/// A budget has this many units of work for each unit of cost.
const WORK_PER_COST: u64 = 10;

/// The cost and work that a series of evaluations may still spend, in total and in the running
/// expression.
#[derive(Clone, Debug)]
pub struct Budget {
    total: Allowance,
    call: Allowance,
}

#[derive(Clone, Copy, Debug)]
struct Allowance {
    cost: u64,
    work: u64,
}

impl Allowance {
    const CALL: Self = Self {
        cost: Budget::PER_CALL,
        work: WORK_PER_CALL,
    };

    /// Subtracts as much as is left, and returns whether that was enough.
    #[inline]
    fn take(&mut self, cost: u64, work: u64) -> bool {
        let enough = cost <= self.cost && work <= self.work;
        *self = Self {
            cost: self.cost.saturating_sub(cost),
            work: self.work.saturating_sub(work),
        };
        enough
    }
}

impl Budget {
    /// The most that one expression may cost (upstream's `PerCallLimit`).
    pub const PER_CALL: u64 = 1_000_000;
    /// The budget for all rules on one custom resource, or for one binding of a policy (upstream's
    /// `RuntimeCELCostBudget`).
    pub const PER_OBJECT: Self = Self::new(10_000_000);
    /// The budget for the match conditions of one webhook or policy.
    pub const PER_MATCH: Self = Self::new(2_500_000);

    const fn new(cost: u64) -> Self {
        Self {
            total: Allowance {
                cost,
                work: cost * WORK_PER_COST,
            },
            call: Allowance::CALL,
        }
    }

    /// The cost that is left.
    pub fn remaining(&self) -> u64 {
        self.total.cost
    }

    /// Starts an expression with a fresh per-call allowance. Returns what [`Self::resume`] needs to
    /// continue the expression that it interrupts.
    pub(crate) fn begin(&mut self) -> Self {
        let before = self.clone();
        self.call = Allowance::CALL;
        before
    }

    pub(crate) fn resume(&mut self, before: &Self) {
        self.call = before.call;
    }

    #[inline]
    fn spend(&mut self, cost: u64, work: u64) -> EvalResult<()> {
        // The total is charged only up to this expression's own limit, so that a runaway one does
        // not exhaust it for the others.
        let paid = self
            .total
            .take(cost.min(self.call.cost), work.min(self.call.work));
        match (paid, self.call.take(cost, work)) {
            (true, true) => Ok(()),
            (true, false) => Err(EvalError::TooCostly {
                limit: Self::PER_CALL,
            }),
            (false, _) => Err(EvalError::OutOfBudget),
        }
    }

    /// Charges upstream's cost, and no work.
    pub(crate) fn charge(&mut self, cost: u64) -> EvalResult<()> {
        self.spend(cost, 0)
    }

    /// Charges work, and no cost.
    pub(crate) fn work(&mut self, units: u64) -> EvalResult<()> {
        self.spend(0, units)
    }

    /// Charges the work of reading `bytes` bytes.
    pub(crate) fn read(&mut self, bytes: usize) -> EvalResult<()> {
        self.work((bytes / BYTES_READ) as u64)
    }

    /// Charges for an allocation. Call it before allocating.
    pub(crate) fn allocate(&mut self, bytes: usize) -> EvalResult<()> {
        self.work((bytes / BYTES_ALLOCATED) as u64)
    }
}
