//! The queues of one priority level. Those that have requests get equal shares of its seats, over
//! time.

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use tokio::sync::oneshot;

/// What a request is taken to last until it has ended, in seconds.
const GUESS: f64 = 0.003;

#[derive(Default)]
pub(super) struct Queues {
    /// By number. One without any request is forgotten.
    active: BTreeMap<u32, Queue>,
    /// How far the queue that was last served had got. A new queue starts there, with neither
    /// credit nor debt.
    clock: f64,
    pub waiting: usize,
}

struct Queue {
    waiting: VecDeque<Waiter>,
    running: u32,
    /// The seat-seconds that it has had.
    served: f64,
}

pub(super) struct Waiter {
    pub id: u64,
    pub seats: u32,
    /// Dropped when its turn has come.
    pub _turn: oneshot::Sender<()>,
}

impl Queues {
    /// The number and length of the least busy queue in a flow's hand. Two flows seldom share a
    /// whole hand.
    pub(super) fn choose(&self, flow: u64, queues: u32, hand_size: u32) -> (u32, usize) {
        let mut dealer = fastrand::Rng::with_seed(flow);
        let mut hand = Vec::<(usize, u32, u32)>::new();
        while hand.len() < hand_size.min(queues) as usize {
            let number = dealer.u32(..queues);
            match self.active.get(&number) {
                None => return (number, 0),
                Some(queue) if !hand.iter().any(|&(.., dealt)| dealt == number) => {
                    hand.push((queue.waiting.len(), queue.running, number));
                }
                Some(_) => {}
            }
        }
        hand.into_iter()
            .min()
            .map_or((0, 0), |(length, _, number)| (number, length))
    }

    fn open(&mut self, number: u32) -> &mut Queue {
        self.active.entry(number).or_insert(Queue {
            waiting: VecDeque::new(),
            running: 0,
            served: self.clock,
        })
    }

    pub(super) fn push(&mut self, number: u32, waiter: Waiter) {
        self.open(number).waiting.push_back(waiter);
        self.waiting += 1;
    }

    /// The queue whose turn it is and the seats that it needs, among those whose next request is
    /// `eligible`.
    pub(super) fn next(&self, eligible: impl Fn(u32) -> bool) -> Option<(u32, u32)> {
        let heads = self.active.iter().filter_map(|(&number, queue)| {
            let seats = queue
                .waiting
                .front()
                .map(|waiter| waiter.seats)
                .filter(|&seats| eligible(seats))?;
            Some((
                queue.served.max(self.clock) + GUESS * f64::from(seats),
                number,
                seats,
            ))
        });
        heads
            .min_by(|a, b| a.0.total_cmp(&b.0))
            .map(|(_, number, seats)| (number, seats))
    }

    /// Starts the first request that waits in a queue or, if none does, a new one.
    pub(super) fn start(&mut self, number: u32, seats: u32) {
        let clock = self.clock;
        let queue = self.open(number);
        let had_waited = queue.waiting.pop_front().is_some();
        let start = queue.served.max(clock);
        queue.running += 1;
        queue.served = start + GUESS * f64::from(seats);
        self.clock = start;
        self.waiting -= usize::from(had_waited);
    }

    /// Takes a request out. Returns whether it had started, in which case its queue is charged for
    /// `time`.
    pub(super) fn remove(&mut self, number: u32, id: u64, seats: u32, time: Duration) -> bool {
        let Some(queue) = self.active.get_mut(&number) else {
            return false;
        };
        let place = queue.waiting.iter().position(|waiter| waiter.id == id);
        if let Some(place) = place {
            queue.waiting.remove(place);
            self.waiting -= 1;
        } else {
            queue.running -= 1;
            queue.served += (time.as_secs_f64() - GUESS) * f64::from(seats);
        }
        if queue.running == 0 && queue.waiting.is_empty() {
            self.active.remove(&number);
        }
        place.is_none()
    }
}
