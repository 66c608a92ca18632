//! The concurrent clients that generate a load, each on its own connection.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use futures_util::future::try_join_all;
use memchr::memmem;
use skeg_testbed::client::{Client, next_chunk};
use skeg_testbed::server::Server;

use super::table::Measurement;
use super::usage::Processes;

pub(super) const CLIENTS: usize = 64;
/// How long a read benchmark runs, so that even a fast server uses many clock ticks of CPU time.
pub(super) const READING_TIME: Duration = Duration::from_secs(5);

pub(super) struct Clients {
    pub(super) all: Vec<Client>,
    /// The processes of the server under load.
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

    /// Has the clients perform numbered operations concurrently, until `wanted` rejects the next
    /// number. Returns how many were performed.
    pub(super) async fn run_concurrently(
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

    /// Measures `count` operations, spread over all clients.
    pub(super) async fn measure(
        &self,
        count: usize,
        operation: impl AsyncFn(&Client, usize) -> Result<()>,
    ) -> Result<Measurement> {
        let load = self.run_concurrently(|number| number < count, operation);
        self.processes.measure(load).await
    }

    /// Measures full lists, one after another. Each must be as long as `checked`, the length of a
    /// list whose content the caller has verified.
    pub(super) async fn measure_lists(
        &self,
        path: &str,
        media_type: &'static str,
        checked: usize,
    ) -> Result<Measurement> {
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

/// Reads a response without keeping it, and returns its length.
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

/// Checks that a response looks like a stored object and contains `text`. It does not parse, so it
/// is cheap enough for the timed part of a benchmark.
pub(super) fn ensure_stored_object(answer: &[u8], text: &str) -> Result<()> {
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

/// Returns the 99th percentile of `times`.
pub(super) fn p99(mut times: Vec<Duration>) -> Measurement {
    times.sort();
    Measurement::Time(times[(times.len() * 99).div_ceil(100) - 1])
}
