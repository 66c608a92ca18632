//! Fair queuing within one priority level, like upstream's `QueueSet`.
//!
//! Shuffle sharding assigns each flow a few queues, its hand. Over time, all queues that have
//! requests get equal shares of the level's seats.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;

/// The assumed duration of a request in seconds, until it ends and the real one is known.
const ESTIMATED_SERVICE_SECONDS: f64 = 0.003;

/// The queues of one priority level.
#[derive(Default)]
pub(super) struct QueueSet {
    /// The queues that have waiting or running requests, by number. Empty ones are dropped.
    active: BTreeMap<u32, Queue>,
    /// The virtual time: the seat-seconds of the queue that was served last. A new queue starts at
    /// this value, so it has neither credit nor debt.
    virtual_time: f64,
    /// The number of requests that wait in all queues together.
    pub waiting: usize,
}

struct Queue {
    waiting: VecDeque<Waiter>,
    running: u32,
    /// The seat-seconds that the queue has been charged.
    served: f64,
}

/// A request that waits in a queue.
pub(super) struct Waiter {
    /// Identifies the request, so that it can be removed if it gives up.
    pub id: u64,
    /// The seats that the request needs.
    pub seats: u32,
    /// Wakes the request by being dropped when the request is dispatched.
    pub _turn: oneshot::Sender<()>,
}

/// A queue in a flow's hand. The least busy one sorts first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct DealtQueue {
    waiting: usize,
    running: u32,
    number: u32,
}

/// The first request that waits in a queue.
pub(super) struct QueueHead {
    /// The number of its queue.
    pub queue: u32,
    /// The seats that it needs.
    pub seats: u32,
    /// The virtual time at which it would finish.
    finish: f64,
}

impl QueueSet {
    /// Deals a flow's hand, and returns the number and length of the least busy queue in it. Two
    /// flows seldom share a whole hand, so a heavy flow rarely blocks a light one.
    pub(super) fn shuffle_shard(&self, flow: u64, queues: u32, hand_size: u32) -> (u32, usize) {
        let mut dealer = fastrand::Rng::with_seed(flow);
        let mut hand = Vec::<DealtQueue>::new();
        while hand.len() < hand_size.min(queues) as usize {
            let number = dealer.u32(..queues);
            let Some(queue) = self.active.get(&number) else {
                return (number, 0);
            };
            if !hand.iter().any(|dealt| dealt.number == number) {
                hand.push(DealtQueue {
                    waiting: queue.waiting.len(),
                    running: queue.running,
                    number,
                });
            }
        }
        hand.into_iter()
            .min()
            .map_or((0, 0), |dealt| (dealt.number, dealt.waiting))
    }

    fn open(&mut self, number: u32) -> &mut Queue {
        self.active.entry(number).or_insert(Queue {
            waiting: VecDeque::new(),
            running: 0,
            served: self.virtual_time,
        })
    }

    pub(super) fn push(&mut self, number: u32, waiter: Waiter) {
        self.open(number).waiting.push_back(waiter);
        self.waiting += 1;
    }

    /// Picks the queue with the earliest virtual finish time, among those whose first request is
    /// `eligible`, and returns that request.
    pub(super) fn next(&self, eligible: impl Fn(u32) -> bool) -> Option<QueueHead> {
        let heads = self.active.iter().filter_map(|(&number, queue)| {
            let seats = queue.waiting.front()?.seats;
            let start = queue.served.max(self.virtual_time);
            let finish = start + ESTIMATED_SERVICE_SECONDS * f64::from(seats);
            eligible(seats).then_some(QueueHead {
                queue: number,
                seats,
                finish,
            })
        });
        heads.min_by(|a, b| a.finish.total_cmp(&b.finish))
    }

    /// Starts the first request that waits in a queue or, if none waits, a newly arrived one.
    pub(super) fn start(&mut self, number: u32, seats: u32) {
        let virtual_time = self.virtual_time;
        let queue = self.open(number);
        let had_waited = queue.waiting.pop_front().is_some();
        let start = queue.served.max(virtual_time);
        queue.running += 1;
        queue.served = start + ESTIMATED_SERVICE_SECONDS * f64::from(seats);
        self.virtual_time = start;
        self.waiting -= usize::from(had_waited);
    }

    /// Removes a request, and returns whether it was running. If so, its queue is charged for the
    /// `time` that it really took.
    pub(super) fn remove(&mut self, number: u32, id: u64, seats: u32, time: Duration) -> bool {
        let Some(queue) = self.active.get_mut(&number) else {
            return false;
        };
        let position = queue.waiting.iter().position(|waiter| waiter.id == id);
        if let Some(position) = position {
            queue.waiting.remove(position);
            self.waiting -= 1;
        } else {
            queue.running -= 1;
            queue.served += (time.as_secs_f64() - ESTIMATED_SERVICE_SECONDS) * f64::from(seats);
        }
        if queue.running == 0 && queue.waiting.is_empty() {
            self.active.remove(&number);
        }
        position.is_none()
    }
}
