//! What a server uses, from `/proc`: all its threads, and the processes it has started.

use std::time::Duration;

use anyhow::Result;
use procfs::process::{Process, all_processes};

/// A process and its children. Varnish and nginx do their work in children of the one we start.
pub struct Family(Vec<Process>);

impl Family {
    pub fn of(pid: u32) -> Result<Self> {
        let pid = i32::try_from(pid)?;
        let related = |process: &Process| {
            process.pid == pid || process.stat().is_ok_and(|stat| stat.ppid == pid)
        };
        Ok(Self(all_processes()?.flatten().filter(related).collect()))
    }

    /// Time on a CPU, user and kernel, to the nanosecond. The kernel brings it up to date when a
    /// thread sleeps, so read it while the server is idle.
    pub fn cpu(&self) -> Duration {
        let threads = self.0.iter().flat_map(Process::tasks).flatten().flatten();
        Duration::from_nanos(
            threads.flat_map(|thread| thread.schedstat()).map(|s| s.sum_exec_runtime).sum(),
        )
    }

    /// Resident bytes.
    pub fn rss(&self) -> u64 {
        let pages: u64 = self.0.iter().flat_map(Process::statm).map(|statm| statm.resident).sum();
        pages * procfs::page_size()
    }
}
