//! Interleavings too narrow for the seeds to find.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use hotcache::engine::StreamId;
use hotcache::store::QueueId;

use crate::fake::{Event, Fields, Proxy, Route, Worker, admin, config, sample};
use crate::test;

const CONFIG: &str = "rules: [{version_header: x-version}]";

/// A tombstone for version 2 comes just before operation number `at` of a push of version 3.
/// `None` if the push has fewer, and else the versions that are served once it is acknowledged.
fn served_after_a_tombstone(at: usize) -> Option<[String; 2]> {
    let mut proxy = Proxy::new(CONFIG);
    proxy.fill("/", sample::versioned(1));
    // A worker makes hot copies once a tick has given it memory.
    assert!(proxy.holds("/") && proxy.holds("/"));
    proxy.tick();
    assert!(proxy.holds("/") && proxy.holds("/"));
    proxy.origin = sample::versioned(3);
    let (memory, clock) = (proxy.memory.clone(), proxy.clock.clone());
    let (proxy, operations) = (RefCell::new(proxy), Cell::new(0));
    let served = Rc::new(Cell::new(None));
    let found = served.clone();
    let memory = memory.interrupted_by(move || {
        if operations.replace(operations.get() + 1) == at {
            let mut proxy = proxy.borrow_mut();
            proxy.purge("url=http://app/&version=2");
            found.set(Some([(); 2].map(|()| proxy.get("/", &[]).field("x-version"))));
        }
    });
    let mut pusher =
        Worker::start(config(CONFIG), memory, clock, Route::default(), QueueId(0), 1).unwrap();
    let fields = ["cache-control: max-age=60", "x-version: 3"];
    let push = admin("PUT", "/entry?url=http://app/", &fields);
    pusher.handle(Event::Request(StreamId(1), push, "".into()));
    served.take()
}

#[test]
fn a_tombstone_holds_while_a_higher_version_is_half_written() {
    let outcomes: Vec<_> = (0..).map_while(served_after_a_tombstone).collect();
    assert!(
        outcomes.len() > 5 && outcomes.iter().all(|served| *served == ["3", "3"]),
        "{outcomes:?}"
    );
}
