//! Measures the CPU time and the memory of a server's processes, from `/proc`.

use std::collections::HashMap;
use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::table::Measurement;

/// A load that takes longer than this is taken to have hung.
const LOAD_LIMIT: Duration = Duration::from_secs(15 * 60);
/// A server counts as at rest once it has used less than a fifth of a core for this long.
const REST: Duration = Duration::from_secs(1);

pub(super) async fn timed(work: impl Future<Output = Result<()>>) -> Result<Measurement> {
    let started = Instant::now();
    tokio::time::timeout(LOAD_LIMIT, work)
        .await
        .context("the work never finished")??;
    Ok(Measurement::Time(started.elapsed()))
}

/// The process IDs of a server.
#[derive(Clone)]
pub(super) struct Processes(pub(super) Vec<u32>);

impl Processes {
    /// Measures the rate and the CPU cost of a `load`, which returns how many operations it
    /// performed.
    pub(super) async fn measure(
        &self,
        load: impl Future<Output = Result<usize>>,
    ) -> Result<Measurement> {
        let cpu_before = self.cpu_time()?;
        let started = Instant::now();
        let operations = tokio::time::timeout(LOAD_LIMIT, load)
            .await
            .context("the load never finished")?? as f64;
        Ok(Measurement::Load {
            rate: operations / started.elapsed().as_secs_f64(),
            cpu_each: (self.cpu_time()? - cpu_before).div_f64(operations),
        })
    }

    pub(super) async fn at_rest(&self) -> Result<()> {
        let rest = async {
            loop {
                let before = self.cpu_time()?;
                tokio::time::sleep(REST).await;
                if self.cpu_time()? - before < REST / 5 {
                    return Ok(());
                }
            }
        };
        timed(rest)
            .await
            .context("the server does not come to rest")?;
        Ok(())
    }

    /// Measures the CPU time used during `window`. It reads `schedstat`, because the time of an
    /// idle server may be less than one clock tick.
    pub(super) async fn idle_time(&self, window: Duration) -> Result<Measurement> {
        let before = self.thread_times()?;
        tokio::time::sleep(window).await;
        let mut used = Duration::ZERO;
        for (thread, time) in self.thread_times()? {
            used += time - before.get(&thread).copied().unwrap_or_default();
        }
        Ok(Measurement::Time(used))
    }

    fn thread_times(&self) -> Result<HashMap<PathBuf, Duration>> {
        let mut times = HashMap::new();
        for pid in &self.0 {
            for thread in fs::read_dir(format!("/proc/{pid}/task"))? {
                let path = thread?.path().join("schedstat");
                let nanos = fs::read_to_string(&path)
                    .ok()
                    .and_then(|text| text.split(' ').next()?.parse().ok());
                if let Some(nanos) = nanos {
                    times.insert(path, Duration::from_nanos(nanos));
                }
            }
        }
        Ok(times)
    }

    pub(super) fn resident_memory(&self) -> Result<Measurement> {
        self.memory("VmRSS:")
    }

    pub(super) fn peak_memory(&self) -> Result<Measurement> {
        self.memory("VmHWM:")
    }

    /// Waits until the processes end, and returns the last peak memory that it has seen.
    pub(super) async fn last_peak_memory(&self) -> Result<Measurement> {
        let mut peak = self.peak_memory()?;
        while let Ok(later) = self.peak_memory() {
            peak = later;
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(peak)
    }

    /// Waits until the peak memory exceeds `mebibytes`, or one of the processes has exited.
    pub(super) async fn wait_until_memory_exceeds(&self, mebibytes: f64) {
        while matches!(self.peak_memory(), Ok(Measurement::Mebibytes(peak)) if peak <= mebibytes) {
            tokio::time::sleep(Duration::from_millis(100)).await;
        }
    }

    fn memory(&self, field: &str) -> Result<Measurement> {
        let kibibytes = self.sum("status", |status| {
            let line = status.lines().find_map(|line| line.strip_prefix(field))?;
            line.split_whitespace().next()?.parse().ok()
        })?;
        Ok(Measurement::Mebibytes(kibibytes as f64 / 1024.0))
    }

    fn cpu_time(&self) -> Result<Duration> {
        let ticks = self.sum("stat", cpu_ticks)?;
        Ok(Duration::from_secs_f64(
            ticks as f64 / rustix::param::clock_ticks_per_second() as f64,
        ))
    }

    fn sum(&self, file: &str, read: impl Fn(&str) -> Option<u64>) -> Result<u64> {
        let mut total = 0;
        for pid in &self.0 {
            let path = format!("/proc/{pid}/{file}");
            let text = fs::read_to_string(&path).with_context(|| path.clone())?;
            total += read(&text).context(path)?;
        }
        Ok(total)
    }
}

/// Sums the user and system time in a `stat` file, its fields 14 and 15. Counting starts after the
/// program's name, which may contain spaces.
fn cpu_ticks(stat: &str) -> Option<u64> {
    let (_, fields) = stat.rsplit_once(')')?;
    fields
        .split_whitespace()
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<u64>().ok())
        .sum()
}

#[cfg(test)]
mod tests {
    #[test]
    fn cpu_time_is_user_plus_system_time() {
        assert_eq!(
            super::cpu_ticks("7 (a) b) S 1 7 7 0 -1 4194304 90 0 0 0 300 45 1 2 20 0"),
            Some(345)
        );
    }
}
