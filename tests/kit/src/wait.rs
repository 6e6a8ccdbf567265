//! Ordering without racing the clock: gates, and polling with a generous deadline.

use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{Instant, sleep};

/// How long anything may take before the test fails. Generous, for busy machines.
pub const PATIENCE: Duration = Duration::from_secs(90);

/// Holds back whatever waits on it until the test opens it. Clones are the same gate.
#[derive(Clone, Debug, Default)]
pub struct Gate(watch::Sender<bool>);

impl Gate {
    pub fn closed() -> Self {
        Self::default()
    }

    pub fn open(&self) {
        self.0.send_replace(true);
    }

    pub fn close(&self) {
        self.0.send_replace(false);
    }

    pub async fn wait(&self) {
        self.0.subscribe().wait_for(|open| *open).await.expect("the gate holds its own sender");
    }
}

/// Polls until `probe` gives a value. `what` completes "gave up waiting until ...".
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    let mut pause = Duration::from_millis(5);
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(100));
    }
}

/// Polls until `condition` holds.
pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    eventually(what, async || condition().await.then_some(())).await
}

/// Lets an entry age. To order events, use a [`Gate`].
pub async fn sleep_ms(milliseconds: u64) {
    sleep(Duration::from_millis(milliseconds)).await
}

/// Starts every job now. Awaiting the result gives their outputs, in order.
pub fn all<J>(jobs: impl IntoIterator<Item = J>) -> impl Future<Output = Vec<J::Output>>
where
    J: IntoFuture<IntoFuture: Send + 'static, Output: Send + 'static>,
{
    let tasks: Vec<_> = jobs.into_iter().map(|job| tokio::spawn(job.into_future())).collect();
    async {
        let mut outputs = Vec::with_capacity(tasks.len());
        for task in tasks {
            outputs.push(task.await.expect("a concurrent job failed"));
        }
        outputs
    }
}
