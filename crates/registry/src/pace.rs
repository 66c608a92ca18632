//! Cuts long work, such as a large list, into turns of a millisecond. However many large lists are
//! being made, a small request then waits for only a few turns.

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

const TURN: Duration = Duration::from_millis(1);
/// The clock is read only once in this many steps, as most steps cost less than reading it.
const STEPS_UNTIMED: u32 = 16;

/// The line in which long work waits for its next turn. It has one place for each core, and so is
/// shared by all clusters in the process.
static NEXT_IN_LINE: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

/// Ends a turn. The next one comes after the long work that was waiting already, and after a thread
/// has run its other tasks.
pub async fn give_way() {
    // A task of its own, so that a caller that is no longer polled cannot hold up the line.
    let wait = tokio::spawn(async {
        let _place = NEXT_IN_LINE.acquire().await;
        tokio::task::yield_now().await;
    });
    wait.await.unwrap_or_default();
}

/// Cuts a loop into turns. A short loop never waits.
#[derive(Default)]
pub struct Pace {
    steps: u32,
    turn_ends: Option<Instant>,
}

impl Pace {
    /// Call this once in each round of the loop. It gives way when the turn is over.
    pub async fn step(&mut self) {
        self.steps = self.steps.wrapping_add(1);
        if self.steps.is_multiple_of(STEPS_UNTIMED) {
            let now = Instant::now();
            if now > *self.turn_ends.get_or_insert(now + TURN) {
                give_way().await;
                self.turn_ends = Some(Instant::now() + TURN);
            }
        }
    }
}
