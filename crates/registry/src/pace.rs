//! Cooperative yielding. Long work, such as building a large list, runs in turns of about a
//! millisecond, so that a small request waits for few turns however many lists are in progress.

use std::num::NonZero;
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

const TURN: Duration = Duration::from_millis(1);
/// The clock is read once in this many steps, since most steps cost less than reading it.
const STEPS_UNTIMED: u32 = 16;

/// The line in which long work waits for its next turn, with one permit for each core. It is global
/// because all clusters in the process share the cores.
static NEXT_IN_LINE: LazyLock<Semaphore> =
    LazyLock::new(|| Semaphore::new(std::thread::available_parallelism().map_or(1, NonZero::get)));

/// Yields. The caller resumes after the long work that was already waiting, and after a worker
/// thread has run its other tasks.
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
