//! The filters that hotcache's cost is measured against, on the same SDK and build profile.
//!
//! The first line of the configuration picks one: `nothing`, `bare`, `floor`, `bypass-floor` or
//! `miss-floor`. Header lines, a blank line and a body follow, and make up the reply that `bare` and
//! `floor` give to any request.
#![cfg(target_arch = "wasm32")]

mod forward;
mod host;

use std::hint::black_box;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType, MapType, MetricType};

/// Stands for the shared record that tells a worker that its copy has not been purged. Only
/// its version matters, and an empty value is the cheapest to read.
const SHARED_KEY: &str = "floor/epoch";

proxy_wasm::main! {{
    proxy_wasm::set_root_context(|_| Box::new(Root(None)));
}}

struct Reply {
    /// In the ABI's encoding, so that sending them costs the filter nothing.
    headers: Vec<u8>,
    body: Vec<u8>,
}

enum Filter {
    /// Lets every request through.
    Nothing,
    /// Reads `:path` and replies from memory.
    Bare(Rc<Reply>),
    /// Makes the host calls that a correct cache needs for a hit, and has no cache logic.
    Floor { reply: Rc<Reply>, counter: u32 },
}

/// The host calls that a correct cache needs to find a request's entry, and to count it.
fn look_up(counter: u32) {
    black_box(host::headers(MapType::HttpRequestHeaders));
    black_box(host::property(b"xds\0route_name"));
    black_box(host::property(b"xds\0cluster_name"));
    // One read shows whether `jwt_authn` or `ext_authz` left anything.
    black_box(host::property(b"metadata"));
    black_box(host::monotonic_nanos());
    black_box(hostcalls::get_shared_data(SHARED_KEY).is_ok());
    black_box(hostcalls::increment_metric(counter, 1).is_ok());
}

/// Makes a stream's context from its id.
type Factory = Box<dyn Fn(u32) -> Box<dyn HttpContext>>;

fn configure(config: &str) -> Option<Factory> {
    let (head, body) = config.split_once("\n\n")?;
    let mut lines = head.lines();
    let kind = lines.next()?;
    let headers: Vec<_> = lines.map(|line| line.split_once(": ")).collect::<Option<_>>()?;
    let reply = Rc::new(Reply { headers: host::encode_headers(&headers), body: body.into() });
    hostcalls::set_shared_data(SHARED_KEY, None, None).ok()?;
    let counter = hostcalls::define_metric(MetricType::Counter, "floor_requests").ok()?;
    Some(match kind {
        "nothing" => Box::new(|_| Box::new(Filter::Nothing)),
        "bare" => Box::new(move |_| Box::new(Filter::Bare(reply.clone()))),
        "floor" => Box::new(move |_| Box::new(Filter::Floor { reply: reply.clone(), counter })),
        "bypass-floor" => Box::new(move |_| Box::new(forward::Bypass { counter })),
        "miss-floor" => Box::new(move |stream| Box::new(forward::Miss::new(counter, stream))),
        _ => return None,
    })
}

impl Context for Filter {}

impl HttpContext for Filter {
    fn on_http_request_headers(&mut self, _: usize, _: bool) -> Action {
        let reply = match &*self {
            Self::Nothing => return Action::Continue,
            Self::Bare(reply) => {
                black_box(self.get_http_request_header_bytes(":path"));
                reply
            }
            Self::Floor { reply, counter } => {
                look_up(*counter);
                host::set_property(b"cache_status", b"hotcache; hit; ttl=3599");
                reply
            }
        };
        host::reply(&reply.headers, &reply.body);
        Action::Pause
    }

    fn on_http_response_headers(&mut self, _: usize, _: bool) -> Action {
        if let Self::Floor { .. } = self {
            // A changed size shows that the route or a local reply mapper edited the reply.
            black_box(host::response_headers_size());
        }
        Action::Continue
    }
}

struct Root(Option<Factory>);

impl Context for Root {}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let config = self.get_plugin_configuration().unwrap_or_default();
        self.0 = str::from_utf8(&config).ok().and_then(configure);
        self.0.is_some()
    }

    fn create_http_context(&self, stream: u32) -> Option<Box<dyn HttpContext>> {
        Some(self.0.as_ref()?(stream))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
