use hotcache::local_reply::{Habit, Habits, header_map, repair, untouched_size};
use hotcache::message::Response;

use crate::{at_millis, headers, test};

fn ours(lines: &[&str]) -> Response {
    let headers = headers(&[&["content-type: a/b"], lines].concat());
    Response { status: 200, headers, body: "0123456789".into() }
}

fn adding(name: &str) -> Habit {
    Habit { added: vec![name.into()], ..Habit::default() }
}

#[test]
fn a_reply_that_envoy_left_alone_is_known_by_its_size() {
    let ours = ours(&["etag: \"1\""]);
    let live = header_map(&ours);
    assert_eq!(untouched_size(&ours), Some(live.byte_size()));
    assert_eq!(repair(&ours, &live, None), (live, Habit::default()));
    assert_eq!(untouched_size(&Response { status: 404, ..ours }), None);
}

#[test]
fn each_of_the_routes_fields_goes_out_once() {
    // What is stored, what Envoy makes of that, and what should go out.
    let cases: [[&[&str]; 3]; 6] = [
        [&["x: 1"], &["x: 1", "x: 1"], &["x: 1"]],
        [&["x: 1"], &["x: 1,1"], &["x: 1"]],
        [&[], &["x: 1"], &["x: 1"]],
        [&["x: first-caller"], &["x: first-caller", "x: this-one"], &["x: this-one"]],
        [&["x: origin", "x: old"], &["x: origin", "x: old", "x: new"], &["x: origin", "x: new"]],
        [&["x-frame-options: own"], &["x-frame-options: default"], &["x-frame-options: own"]],
    ];
    for [stored, live, expected] in cases {
        let (repaired, habit) = repair(&ours(stored), &header_map(&ours(live)), None);
        let name = live[0].split(':').next().unwrap();
        assert!(repaired.all(name).eq(headers(expected).all(name)), "{live:?}: {repaired:?}");
        assert_eq!(habit.added, [name.as_bytes()]);
    }
}

#[test]
fn a_computed_field_is_dropped_for_a_caller_whom_the_route_gives_none() {
    let stored = ours(&["x: first-caller"]);
    let (_, habit) = repair(&stored, &header_map(&ours(&["x: first-caller", "x: next"])), None);
    assert!(!repair(&stored, &header_map(&stored), Some(&habit)).0.contains("x"));
}

#[test]
fn a_mappers_status_type_length_and_fields_are_undone() {
    for (name, value) in [(":status", "503"), ("content-type", "c/d"), ("content-length", "99")] {
        let mut live = header_map(&ours(&["x-mapped: 1"]));
        live.set(name, value);
        let (repaired, habit) = repair(&ours(&[]), &live, None);
        assert_eq!((repaired, habit.mangles), (header_map(&ours(&[])), true), "{name}");
    }
}

#[test]
fn envoys_default_content_type_is_removed() {
    let untyped = Response { headers: headers(&[]), ..ours(&[]) };
    assert_eq!(repair(&untyped, &header_map(&ours(&[])), None).0, header_map(&untyped));
}

#[test]
fn a_route_that_altered_a_reply_is_trusted_again_only_after_a_while() {
    let mut habits = Habits::default();
    assert!(!habits.are_harmless(1));
    habits.learn(1, adding("x"), at_millis(0));
    habits.learn(1, Habit::default(), at_millis(599_000));
    assert_eq!(habits.of(1), Some(&adding("x")));
    habits.learn(1, Habit::default(), at_millis(600_000));
    assert!(habits.are_harmless(1));
}
