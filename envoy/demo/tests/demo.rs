use std::process::Command;

#[test]
fn away_from_a_terminal_the_demo_gives_its_tour_and_exits() {
    let output = Command::new(env!("CARGO_BIN_EXE_hotcache-demo")).output().unwrap();
    let (tour, errors) =
        (String::from_utf8_lossy(&output.stdout), String::from_utf8_lossy(&output.stderr));
    assert!(output.status.success(), "{tour}{errors}");
    for shown in [
        "fwd=uri-miss; stored",
        "hit; ttl=",
        "detail=stale-while-revalidate",
        "x-staleness-bound: 100ms",
        "instance",
    ] {
        assert!(tour.contains(shown), "the tour does not show `{shown}`:\n{tour}");
    }
}
