use std::time::Duration;

use bytes::Bytes;

#[cfg(target_arch = "wasm32")]
use wasm_bindgen_test::wasm_bindgen_test as test;

use super::*;
use crate::url::Url;

fn record() -> Record {
    Record {
        url: Url::new(b"app.test", b"/a?b"),
        variant: Some([7; 16]),
        version: Some(u64::MAX),
        since: Position(300),
        initial_age: Duration::from_millis(1500),
        fresh_for: Duration::from_secs(60),
        keep_for: Duration::from_secs(3600),
        is_credentialed: false,
        is_bare: false,
        tags: vec![Bytes::from_static(b"t")],
        status: 200,
        headers: [("etag", b"\xff")].into_iter().collect(),
        body: Bytes::from_static(b"hi"),
    }
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

#[test]
fn a_sealed_record_keeps_its_bytes_across_releases() {
    let sealed = record().seal("shop");
    assert_eq!(
        hex(&sealed),
        "010c6170702e746573742f613f62010707070707070707070707070707070701ffffffffffffffffff01ac020180cab5ee013c00901c000000010174c801130100000004000000010000006574616700ff00026869ce07845bca131636b488d27deaf7a95b"
    );
    assert_eq!(Record::open(&sealed, "shop"), Ok(record()));
}

#[test]
fn stream_entries_keep_their_bytes_across_releases() {
    let url = Url::new(b"h", b"/a");
    let selectors = [
        Selector::Url { url: url.clone(), version: Some(9), remember: Duration::from_secs(5) },
        Selector::Prefix(url),
        Selector::Tag(Bytes::from_static(b"t")),
        Selector::All,
    ];
    let purges = Vec::from(selectors.map(|selector| Purge { selector, soft: true }));
    assert_eq!(hex(&encode(&purges)), "01040003682f6101090500010103682f6101020174010301");
    assert_eq!(decode(&encode(&purges)), Ok(purges));
}

#[test]
fn a_lookup_keeps_its_bytes_across_releases() {
    let want = Want {
        url: Url::new(b"h", b"/a"),
        variant: [7; 16],
        vary: Bytes::from_static(b"accept"),
        takes_pushed: true,
        max_age: None,
        lease: Some(Bid {
            lease: Lease { variant: [8; 16], holder: 4 },
            span: Duration::from_secs(5),
        }),
        copy: Some(HotCopy { index: 2, count: 10 }),
    };
    let (timeout, wait) = (Duration::from_secs(1), Duration::ZERO);
    let lookup = Lookup { after: Some(Position(3)), timeout, wait, keys: vec![want] };
    let call = Call { namespace: "shop".into(), request: Request::Lookup(lookup) };
    assert_eq!(
        hex(&encode(&call)),
        "010473686f70000103010000000103682f6107070707070707070707070707070707066163636570740100010808080808080808080808080808080804050001020a"
    );
}

#[test]
fn any_damage_to_a_record_is_noticed() {
    let sealed = record().seal("shop");
    for at in 0..sealed.len() {
        let mut flipped = sealed.clone();
        flipped[at] ^= 1;
        assert_eq!(Record::open(&flipped, "shop"), Err(Corrupt));
        assert_eq!(Record::open(&sealed[..at], "shop"), Err(Corrupt));
    }
}

#[test]
fn a_record_does_not_open_in_another_namespace() {
    assert_eq!(Record::open(&record().seal("shop"), "staging"), Err(Corrupt));
}

#[test]
fn an_unknown_format_is_named() {
    assert_eq!(decode::<Reply>(&[9, 1]), Err(DecodeError::UnknownFormat(9)));
}
