//! The clients that share a load, each with a connection of its own.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use memchr::memmem;
use skeg_testbed::client::{Client, next_chunk};
use skeg_testbed::server::Server;

use super::table::Figure;
use super::usage::Processes;

pub(super) const CLIENTS: usize = 64;
/// Reads repeat for this long, so that a fast server's CPU time is many clock ticks.
pub(super) const READING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Clients {
    pub(super) all: Vec<Client>,
    /// What they load.
    pub(super) processes: Processes,
}

impl Clients {
    pub(super) async fn connect(server: &Server) -> Result<Self> {
        let all = try_join_all((0..CLIENTS).map(|_| server.connect())).await?;
        Ok(Self {
            all,
            processes: Processes(server.pids()?),
        })
    }

    pub(super) fn one(&self) -> &Client {
        &self.all[0]
    }

    /// Has every client take numbered operations until `wanted` says no. Returns how many were
    /// made.
    pub(super) async fn share_out(
        &self,
        wanted: impl Fn(usize) -> bool,
        operation: impl AsyncFn(&Client, usize) -> Result<()>,
    ) -> Result<usize> {
        let next = Cell::new(0);
        try_join_all(self.all.iter().map(async |client| {
            while wanted(next.get()) {
                operation(client, next.replace(next.get() + 1)).await?;
            }
            anyhow::Ok(())
        }))
        .await?;
        Ok(next.get())
    }

    pub(super) async fn measure(
        &self,
        count: usize,
        operation: impl AsyncFn(&Client, usize) -> Result<()>,
    ) -> Result<Figure> {
        self.processes
            .measure(self.share_out(|number| number < count, operation))
            .await
    }

    /// Full lists, one after another. They must be as long as one that the caller has checked.
    pub(super) async fn measure_lists(
        &self,
        path: &str,
        media_type: &'static str,
        checked: usize,
    ) -> Result<Figure> {
        let lists = async {
            let started = Instant::now();
            let mut lists = 0;
            while started.elapsed() < READING_TIME {
                let length = length_of(self.one(), path, media_type).await?;
                // The list's own resourceVersion may gain a digit.
                ensure!(
                    length.abs_diff(checked) <= 1,
                    "a list has {length} bytes, the first had {checked}"
                );
                lists += 1;
            }
            Ok(lists)
        };
        self.processes.measure(lists).await
    }
}

/// Reads an answer without keeping it.
pub(super) async fn length_of(
    client: &Client,
    path: &str,
    media_type: &'static str,
) -> Result<usize> {
    let mut body = client.stream(path, media_type).await?;
    let mut length = 0;
    while let Some(chunk) = next_chunk(&mut body).await? {
        length += chunk.len();
    }
    Ok(length)
}

/// A check that is cheap enough to make while the clock runs.
pub(super) fn mentions(answer: &[u8], text: &str) -> Result<()> {
    let is_stored = [text, "\"resourceVersion\""]
        .iter()
        .all(|text| memmem::find(answer, text.as_bytes()).is_some());
    ensure!(
        is_stored,
        "the answer is not a stored object with {text}: {}",
        String::from_utf8_lossy(answer)
    );
    Ok(())
}

/// The time that 99 in 100 stay within.
pub(super) fn p99(mut times: Vec<Duration>) -> Figure {
    times.sort();
    Figure::Time(times[(times.len() * 99).div_ceil(100) - 1])
}
