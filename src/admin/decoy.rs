//! Gets at a call's body where Envoy withholds it.
//!
//! Unless the plugin sets `allow_on_headers_stop_iteration`, which Istio cannot, Envoy shows a filter
//! no body until it has let the headers through. So they are replaced by a bare `OPTIONS /`: the
//! origin may see that, but never the call, its token or its body.
//!
//! Once the decoy is answered, Envoy drops the rest of the body. So it goes only when Envoy has
//! buffered the whole body, which the filter is then shown at once. If the body stalls first, as it
//! does at Envoy's buffer limit, Envoy is told to retry the decoy rather than accept an answer.

use std::time::Duration;

use crate::message::Headers;
use crate::time::Instant;

/// How long a body of known length may stall before the decoy goes anyway.
const STALL: Duration = Duration::from_millis(500);
/// The end of any other body does not show, so a pause this long is taken for it.
const LULL: Duration = Duration::from_millis(50);
/// Without a first byte, Envoy may not be withholding anything. The body may be empty, though.
const SILENCE: Duration = Duration::from_secs(5);

const DECOY: [(&str, &str); 2] = [(":method", "OPTIONS"), (":path", "/")];
/// Of the 5xx only 501 is retried, since they count towards ejecting the host.
const RETRIES: [(&str, &str); 4] = [
    ("x-envoy-retry-on", "retriable-status-codes"),
    (
        "x-envoy-retriable-status-codes",
        "200,204,301,302,303,307,308,400,401,403,404,405,406,411,415,501",
    ),
    ("x-envoy-max-retries", "300"),
    ("x-envoy-upstream-rq-timeout-ms", "30000"),
];

/// A call whose headers are held back, and whose body has not been shown.
pub struct Withheld {
    fields: Vec<Vec<u8>>,
    announced: Option<u64>,
    received: u64,
    progressed_at: Instant,
}

impl Withheld {
    pub fn new(call: &Headers, now: Instant) -> Self {
        let names = call.iter().map(|(name, _)| name);
        let fields = names.filter(|name| !name.starts_with(b":") && *name != b"x-forwarded-proto");
        Self {
            fields: fields.map(Vec::from).collect(),
            announced: call.number("content-length"),
            received: 0,
            progressed_at: now,
        }
    }

    /// Whether to send the decoy, now that Envoy has `received` bytes.
    pub fn is_due(&mut self, received: u64, now: Instant) -> bool {
        if received > self.received {
            (self.received, self.progressed_at) = (received, now);
        }
        let idle = now.since(self.progressed_at);
        match (self.announced, received) {
            (Some(_), 0) => false,
            (Some(_), _) => self.is_whole() || idle >= STALL,
            (None, 0) => idle >= SILENCE,
            (None, _) => idle >= LULL,
        }
    }

    fn is_whole(&self) -> bool {
        self.announced.is_some_and(|length| self.received >= length)
    }

    /// The fields to remove and set that turn the call into the decoy. It announces no length, so an
    /// origin that reads before it answers never does answer.
    pub fn disguise(self) -> impl Iterator<Item = (Vec<u8>, Option<Vec<u8>>)> {
        let retries = (!self.is_whole()).then_some(RETRIES).into_iter().flatten();
        let set = DECOY.into_iter().chain(retries);
        let removed = self.fields.into_iter().map(|name| (name, None));
        removed.chain(set.map(|(name, value)| (name.into(), Some(value.into()))))
    }
}
