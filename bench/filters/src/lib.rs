//! The filters that hotcache's cost is measured against, on the same SDK and build profile.
//!
//! The first line of the configuration picks one: `nothing`, `bare` or `floor`. Header lines, a
//! blank line and a body follow, and make up the reply that `bare` and `floor` give to any request.
#![cfg(target_arch = "wasm32")]

mod host;

use std::hint::black_box;
use std::rc::Rc;

use proxy_wasm::hostcalls;
use proxy_wasm::traits::{Context, HttpContext, RootContext};
use proxy_wasm::types::{Action, ContextType, MetricType};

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

#[derive(Clone)]
enum Filter {
    /// Lets every request through.
    Nothing,
    /// Reads `:path` and replies from memory.
    Bare(Rc<Reply>),
    /// Makes the host calls that a correct cache needs for a hit, and has no cache logic.
    Floor { reply: Rc<Reply>, hits: u32 },
}

impl Filter {
    fn configure(config: &str) -> Option<Self> {
        let (head, body) = config.split_once("\n\n")?;
        let mut lines = head.lines();
        let kind = lines.next()?;
        let headers: Vec<_> = lines.map(|line| line.split_once(": ")).collect::<Option<_>>()?;
        let reply = Rc::new(Reply { headers: host::encode_headers(&headers), body: body.into() });
        match kind {
            "nothing" => Some(Self::Nothing),
            "bare" => Some(Self::Bare(reply)),
            "floor" => {
                hostcalls::set_shared_data(SHARED_KEY, None, None).ok()?;
                let hits = hostcalls::define_metric(MetricType::Counter, "floor_hits").ok()?;
                Some(Self::Floor { reply, hits })
            }
            _ => None,
        }
    }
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
            Self::Floor { reply, hits } => {
                black_box(host::request_headers());
                black_box(host::property(b"xds\0route_name"));
                black_box(host::property(b"xds\0cluster_name"));
                // One read shows whether `jwt_authn` or `ext_authz` left anything.
                black_box(host::property(b"metadata"));
                black_box(host::monotonic_nanos());
                black_box(self.get_shared_data(SHARED_KEY));
                black_box(hostcalls::increment_metric(*hits, 1).is_ok());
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

struct Root(Option<Filter>);

impl Context for Root {}

impl RootContext for Root {
    fn on_configure(&mut self, _: usize) -> bool {
        let config = self.get_plugin_configuration().unwrap_or_default();
        self.0 = str::from_utf8(&config).ok().and_then(Filter::configure);
        self.0.is_some()
    }

    fn create_http_context(&self, _: u32) -> Option<Box<dyn HttpContext>> {
        Some(Box::new(self.0.clone()?))
    }

    fn get_type(&self) -> Option<ContextType> {
        Some(ContextType::HttpContext)
    }
}
