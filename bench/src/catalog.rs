//! What the origin serves at `/items/ID`, and so what every answer is checked against.

use std::sync::{Arc, LazyLock};
use std::time::SystemTime;

use bytes::Bytes;
use hotcache_kit::{Origin, Reply, Seen};

use crate::load::Exchange;
use crate::{MIB, documents};

/// Longer than any scenario, so that nothing expires unless a scenario asks for it.
pub const LONG_LIFETIME: u64 = 3600;

static NOISE: LazyLock<Bytes> = LazyLock::new(|| {
    let mut noise = vec![0; 64 * MIB];
    fastrand::Rng::with_seed(3).fill(&mut noise);
    noise.into()
});

#[derive(Clone)]
pub enum Catalog {
    /// A different incompressible body of this size for each id.
    Noise(usize),
    /// JSON documents. Ids beyond the last start again from the first.
    Json(Arc<[Bytes]>),
}

impl Catalog {
    pub fn products(count: usize, size: usize) -> Self {
        Self::Json((0..count).map(|id| documents::product(id, size)).collect())
    }

    pub fn varied_products(count: usize) -> Self {
        Self::Json(documents::varied_products(count).into())
    }

    pub fn body(&self, id: usize) -> Bytes {
        match self {
            Self::Noise(size) => {
                let start = fastrand::Rng::with_seed(id as u64).usize(..NOISE.len() - size);
                NOISE.slice(start..start + size)
            }
            Self::Json(documents) => documents[id % documents.len()].clone(),
        }
    }

    pub fn exchange(&self, id: usize) -> Exchange {
        Exchange { target: format!("/items/{id}"), body: self.body(id) }
    }

    pub fn exchanges<I>(&self, ids: I) -> impl Iterator<Item = Exchange> + use<I>
    where
        I: Iterator<Item = usize>,
    {
        let catalog = self.clone();
        ids.map(move |id| catalog.exchange(id))
    }

    /// The answer to a request whose path ends in an id.
    pub fn reply(&self, request: &Seen, lifetime: u64) -> Reply {
        let Some(id) = requested_id(request) else { return Reply::status(404) };
        let content_type = match self {
            Self::Noise(_) => "application/octet-stream",
            Self::Json(_) => "application/json",
        };
        // Entries of one exact size would replace each other without changing the cache's books.
        let etag = format!("\"{id:0width$x}\"", width = 12 + id % 9);
        cacheable(self.body(id), content_type, lifetime).header("etag", etag)
    }

    /// An origin that answers at once.
    pub async fn serve(&self) -> Origin {
        let catalog = self.clone();
        Origin::start(move |request| catalog.reply(request, LONG_LIFETIME)).await
    }
}

pub fn requested_id(request: &Seen) -> Option<usize> {
    request.path().rsplit_once('/')?.1.parse().ok()
}

pub fn cacheable(body: impl Into<Bytes>, content_type: &str, lifetime: u64) -> Reply {
    Reply::ok(body)
        .max_age(lifetime)
        .header("content-type", content_type)
        .header("date", httpdate::fmt_http_date(SystemTime::now()))
}
