//! Interleavings too narrow for the seeds to find.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use bstr::ByteSlice;
use hotcache::engine::StreamId;
use hotcache::store::QueueId;

use crate::fake::{Event, Fields, Proxy, Route, Worker, admin, config, get, response, sample};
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

const BATCHES: &str =
    "rules: [{audience: everyone, batch: {path: /u, query: ids, item: '/u/{id}'}}]";

/// A first batch stops waiting for a single request just before operation number `at` of another,
/// which has its ids in reverse. `None` if that has fewer, and else how many are answered in 2 s.
fn answered_first_batches(at: usize) -> Option<usize> {
    let fields = ["content-type: application/json", "cache-control: max-age=60"];
    let document = response(200, &fields, "{}");
    let mut second = Proxy::new(BATCHES);
    second.origin = response(404, &[], "");
    second.send(1, get("/u/5", &[]), "");
    let waiting = second.send(1, get("/u?ids=5,4,3,2,1", &[]), "");

    let (memory, clock) = (second.memory.clone(), second.clock.clone());
    let (second, countdown) = (Rc::new(RefCell::new(second)), Rc::new(Cell::new(None)));
    let memory = memory.interrupted_by({
        let (second, countdown) = (second.clone(), countdown.clone());
        move || match countdown.take() {
            Some(0) => assert!(second.borrow_mut().let_origin_answer()),
            left => countdown.set(left.map(|left: usize| left - 1)),
        }
    });
    let mut first = Proxy::on(memory, clock, config(BATCHES));
    countdown.set(Some(at));
    let streams = [first.send(0, get("/u?ids=1,2,3,4", &[]), ""), waiting];
    if countdown.take().is_some() {
        return None;
    }
    let mut proxies = [&mut first, &mut second.borrow_mut()];
    for turn in 0..20 {
        let proxy = &mut proxies[turn % 2];
        proxy.origin = document.clone();
        while proxy.let_origin_answer() {}
        proxy.tick();
    }
    let answers =
        proxies.into_iter().zip(streams).filter_map(|(proxy, stream)| proxy.answer(stream));
    Some(
        answers
            .filter(|answer| answer.status == 200 && !answer.body.contains_str("status"))
            .count(),
    )
}

#[test]
fn first_batches_that_share_out_their_items_do_not_wait_for_each_other() {
    let outcomes: Vec<_> = (0..).map_while(answered_first_batches).collect();
    assert!(outcomes.len() > 20 && outcomes.iter().all(|&answered| answered == 2), "{outcomes:?}");
}
