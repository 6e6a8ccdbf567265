//! As much of Envoy as the engine can tell.

mod clock;
mod http;
mod memory;
mod proxy;
pub mod sample;
mod stream;
mod worker;

pub use self::clock::Clock;
pub use self::http::{Fields, admin, config, get, noise, ok, request, response};
pub use self::memory::{Defect, Memory};
pub use self::proxy::Proxy;
pub use self::stream::Route;
pub use self::worker::{Event, Outgoing, Sender, Worker};
